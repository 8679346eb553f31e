"""A concept's unfinished work, kept on disk so that a cancelled or killed run goes on where it stopped."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from ..library import files
from ..reporting.errors import ConceptError
from ..storage.store import Store


@contextmanager
def workbench(folder: Path, record: files.Record) -> Iterator[Store]:
    """It is cleared when the block ends well, or with a verdict on the concept."""
    path = folder / f".{Path(files.file_name(record.concept)).stem}"
    try:
        lock = FileLock(f"{path}.lock").acquire(blocking=False)
    except Timeout:
        raise ConceptError(
            f"Another server is training {record.concept.name!r} into this folder. Let it finish."
        ) from None
    with lock:
        bench = Store(path)
        if (earlier := bench.get("record")) is None or record.differences(files.Record.from_fields(earlier)):
            shutil.rmtree(path, ignore_errors=True)
            bench.put("record", asdict(record))
        try:
            yield bench
        except ConceptError:
            shutil.rmtree(path, ignore_errors=True)
            raise
        shutil.rmtree(path, ignore_errors=True)
