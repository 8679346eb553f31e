"""Fill a folder with one trained file for each concept."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from . import files
from .progress import Progress, part

_CURVE_POINTS = 40


def curve(losses: Sequence[float]) -> list[float]:
    """A loss curve short enough for a report."""
    stride = -(-len(losses) // _CURVE_POINTS)
    return [float(f"{fmean(losses[start : start + stride]):.4g}") for start in range(0, len(losses), stride)]


def fill_folder(
    folder: Path,
    records: Sequence[files.Record],
    train: Callable[[files.Record, Progress], dict[str, Any]],
    progress: Progress,
) -> tuple[list[Path], dict[str, Any]]:
    """Call `train`, which writes the file, for each record that the folder lacks. Gives every path, and the report."""
    pending = files.untrained(folder, records)
    results = {}
    for index, record in enumerate(pending):
        results[record.concept.name] = train(record, part(progress, index / len(pending), (index + 1) / len(pending)))
    paths = {record.concept.name: folder / files.file_name(record.concept) for record in records}
    return list(paths.values()), {
        "trained": list(results),
        "skipped": [name for name in paths if name not in results],
        "concepts": [{"concept": name, "file": path.name, **results.get(name, {})} for name, path in paths.items()],
    }
