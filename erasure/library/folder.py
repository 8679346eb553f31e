"""Fill a folder with one trained file for each concept."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from ..reporting.errors import ConceptError, ErasureError
from ..reporting.progress import Progress, part
from . import files

_CURVE_POINTS = 16


class Entry(Protocol):
    """A Mapper or a LoRA."""

    @property
    def name(self) -> str: ...

    @property
    def record(self) -> files.Record | None: ...


def curve(losses: Sequence[float], units: Sequence[float] = ()) -> list[float]:
    """A loss curve short enough for a report."""
    stride = -(-len(losses) // _CURVE_POINTS)
    bins = [slice(start, start + stride) for start in range(0, len(losses), stride)]
    return [float(f"{fmean(losses[one]) / (fmean(units[one] or [1]) or 1):.4g}") for one in bins]


def fill_folder(
    folder: Path,
    records: Sequence[files.Record],
    train: Callable[[files.Record, Progress], None],
    progress: Progress,
) -> tuple[list[Path], dict[str, Any]]:
    """Call `train`, which writes the file, for each record that the folder lacks. Gives every path, and the report."""
    pending = files.untrained(folder, records)
    results, failures = {}, []
    for index, record in enumerate(pending):
        progress(index / len(pending), concept=record.concept.name, number=index + 1, count=len(pending), losses={})
        try:
            train(record, part(progress, index / len(pending), (index + 1) / len(pending)))
            with files.reading(path := folder / files.file_name(record.concept)) as file:
                written = files.read_record(file, path, record.format)
            results[record.concept.name] = written.results if written else {}
        except ConceptError as error:  # one name must not cost a night's run the others
            failures.append(str(error))
    if failures:
        saved = f"{len(records) - len(failures)} of {len(records)} concepts are saved, and a rerun skips them."
        raise ErasureError("\n".join([*failures, *[saved] * (len(records) > 1)]))
    paths = {record.concept.name: folder / files.file_name(record.concept) for record in records}
    return list(paths.values()), {
        "trained": list(results),
        "skipped": [name for name in paths if name not in results],
        "concepts": [{"concept": name, "file": path.name, **results.get(name, {})} for name, path in paths.items()],
    }
