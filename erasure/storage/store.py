"""Intermediate results on disk. What is lost or damaged there is worked out again."""

import os
import pickle
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from ..reporting.errors import ErasureError
from .disk import write_whole, writing_to


@dataclass(frozen=True)
class Store:
    path: Path

    def get(self, name: str) -> Any:
        """Return a stored value, or None if it is missing or damaged."""
        with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            return torch.load(self.path / name, "cpu", weights_only=True)
        return None

    def put(self, name: str, value: Any) -> None:
        data = BytesIO()
        torch.save(value, data)
        with writing_to(self.path), FileLock(self.path / ".lock"):
            write_whole(self.path / name, data.getvalue())

    def remember(self, name: str, key: object, compute: Callable[[], Any]) -> Any:
        """Return the value stored for this key, or compute and store it. A disk that takes no writes is no error."""
        known, value = self.get(name) or (None, None)
        if known != key:
            value = compute()
            with suppress(ErasureError):
                self.put(name, (key, value))
        return value


def recent(folder: Path, name: str, count: int) -> Store:
    """Open one of the stores in a folder, and delete all but the `count` that were opened most recently."""
    with suppress(OSError):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
        for path in sorted(folder.iterdir(), key=os.path.getmtime)[:-count]:
            shutil.rmtree(path, ignore_errors=True)
    return Store(folder / name)
