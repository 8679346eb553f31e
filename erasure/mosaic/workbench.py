"""A concept's unfinished work, kept on disk so that a cancelled or killed run goes on where it stopped."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from .. import files
from ..disk import write_whole, writing_to
from ..errors import ConceptError


class Workbench:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, name: str) -> Any:
        """None for what is not there, or not whole."""
        with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            return torch.load(self._path / name, "cpu", weights_only=True)
        return None

    def put(self, name: str, value: Any) -> None:
        torch.save(value, data := BytesIO())
        with writing_to(self._path):
            write_whole(self._path / name, data.getvalue())


@contextmanager
def workbench(folder: Path, record: files.Record) -> Iterator[Workbench]:
    """It is cleared when the block ends well, or with a verdict on the concept."""
    path = folder / f".{Path(files.file_name(record.concept)).stem}"
    try:
        lock = FileLock(f"{path}.lock").acquire(blocking=False)
    except Timeout:
        raise ConceptError(
            f"Another server is training {record.concept.name!r} into this folder. Let it finish."
        ) from None
    with lock:
        bench = Workbench(path)
        if (earlier := bench.get("record")) is None or record.differences(files.Record.from_fields(earlier)):
            shutil.rmtree(path, ignore_errors=True)
            bench.put("record", asdict(record))
        try:
            yield bench
        except ConceptError:
            shutil.rmtree(path, ignore_errors=True)
            raise
        shutil.rmtree(path, ignore_errors=True)
