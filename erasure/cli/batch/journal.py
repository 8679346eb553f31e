"""manifest.jsonl, a batch's memory: a header, and then a JSON object for each event. The file only ever grows."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ...reporting.errors import ErasureError
from ...storage.disk import writing_to

VERSION = 2
_FORMAT = "erasure batch manifest"

Entry = dict[str, Any]


class Journal:
    def __init__(self, path: Path, file: BinaryIO, workflow_digest: str) -> None:
        self._path, self._file, self._workflow_digest = path, file, workflow_digest

    def _check_header(self, header: Entry) -> None:
        folder = self._path.parent
        if header["format"] != _FORMAT or header["version"] > VERSION:
            raise ErasureError(f"{folder} was written by a newer release of this pack. Update the pack.")
        if header["workflow"] != self._workflow_digest:
            raise ErasureError(
                f"{folder} holds the results of another workflow, or of other columns. They were left as they are. "
                "Choose another --out."
            )

    def _parse(self, number: int, line: bytes) -> Entry:
        try:
            entry = json.loads(line)
            if number == 1:
                self._check_header(entry)
            elif not (isinstance(entry["key"], str) and isinstance(entry["status"], str)):
                raise TypeError
        except ErasureError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise ErasureError(f"{self._path}, line {number} is damaged. Delete that line.") from error
        return entry

    def replay(self) -> Iterator[tuple[int, Entry]]:
        """Yield every entry with its offset. Afterwards the file has a header, and is ready for more entries."""
        offset = self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            if not line.endswith(b"\n"):  # a kill cut it short
                break
            entry = self._parse(number, line)
            if number > 1:
                yield offset, entry
            offset += len(line)
        self._file.truncate(offset)
        if not offset:
            self.append({"format": _FORMAT, "version": VERSION, "workflow": self._workflow_digest})

    def append(self, entry: Entry) -> int:
        """Write an entry, and return its offset."""
        with writing_to(self._path.parent):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(json.dumps(entry).encode() + b"\n")
            self._file.flush()
        return offset

    def entry_at(self, offset: int) -> Entry:
        self._file.seek(offset)
        return json.loads(self._file.readline())
