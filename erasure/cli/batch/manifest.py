"""A batch's folder. manifest.jsonl is its memory, and only ever grows; manifest.csv is written from it, for people."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from ...reporting.errors import ErasureError
from ...storage import tables
from ...storage.disk import write_whole, writing_to
from .outcome import Outcome
from .plan import Job, Plan

VERSION = 1
JOURNAL, TABLE, IMAGES = "manifest.jsonl", "manifest.csv", "images"
DONE, FAILED, QUEUED, MISSING = "done", "failed", "queued", "missing"
_FORMAT = "erasure batch manifest"


class _Latest(NamedTuple):
    status: str
    offset: int


class Manifest:
    def __init__(self, folder: Path, plan: Plan, journal: BinaryIO) -> None:
        self.folder, self.plan, self._journal = folder, plan, journal
        self._latest: dict[str, _Latest] = {}
        self._lock = threading.RLock()
        self._read()

    def _check(self, header: dict[str, Any]) -> None:
        if header["format"] != _FORMAT or header["version"] > VERSION:
            raise ErasureError(f"{self.folder} was written by a newer release of this pack. Update the pack.")
        if header["workflow"] != self.plan.digest:
            raise ErasureError(
                f"{self.folder} holds the results of another workflow, or of other columns. They were left as they "
                "are. Choose another --out."
            )

    def _read(self) -> None:
        present, offset = {f"{IMAGES}/{name}" for name in os.listdir(self.folder / IMAGES)}, 0
        self._journal.seek(0)
        for number, line in enumerate(self._journal, 1):
            if not line.endswith(b"\n"):  # a kill cut it short
                break
            try:
                entry = json.loads(line)
                if offset:
                    status = entry["status"] if present.issuperset(entry.get("files", ())) else MISSING
                    self._latest[entry["key"]] = _Latest(status, offset)
                else:
                    self._check(entry)
            except ErasureError:
                raise
            except (ValueError, LookupError, TypeError) as error:
                raise ErasureError(f"{self.folder / JOURNAL}, line {number} is damaged. Delete that line.") from error
            offset += len(line)
        self._journal.truncate(offset)
        if not offset:
            self._append({"format": _FORMAT, "version": VERSION, "workflow": self.plan.digest})

    def _append(self, entry: dict[str, Any]) -> int:
        offset = self._journal.seek(0, os.SEEK_END)
        self._journal.write(json.dumps(entry).encode() + b"\n")
        self._journal.flush()
        return offset

    def _note(self, job: Job, status: str, **fields: Any) -> None:
        with self._lock:
            self._latest[job.key] = _Latest(status, self._append({"key": job.key, "status": status, **fields}))

    def status(self, job: Job) -> str:
        return self._latest[job.key].status if job.key in self._latest else MISSING

    def missing(self) -> list[Job]:
        return [job for job in self.plan.jobs if self.status(job) != DONE]

    def entry(self, job: Job) -> dict[str, Any]:
        if self.status(job) == MISSING:
            return {}
        with self._lock:
            self._journal.seek(self._latest[job.key].offset)
            return json.loads(self._journal.readline())

    def note_queued(self, job: Job, server: str, prompt_id: str) -> None:
        """Before it is sent, so that a later run can ask that server for it."""
        self._note(job, QUEUED, server=server, prompt_id=prompt_id)

    def record(self, job: Job, outcome: Outcome, server: str = "") -> None:
        stem = f"{IMAGES}/{job.row:06}-{job.key[:8]}"
        names = [f"{stem}-{index}{suffix}" for index, (suffix, _) in enumerate(outcome.files, 1)]
        for name, (_, data) in zip(names, outcome.files, strict=True):
            write_whole(self.folder / name, data)
        fields = {"files": names, "reports": outcome.reports, "error": outcome.error, "server": server}
        self._note(job, FAILED if outcome.error else DONE, row=job.row, cells=self.plan.cells(job), **fields)

    def _lines(self) -> Iterator[list[Any]]:
        yield ["row", *self.plan.cells(self.plan.jobs[0]), "status", "files", "erased", "error", "reports"]
        for job in self.plan.jobs:
            entry = self.entry(job)
            reports = entry.get("reports", {})
            erased = dict.fromkeys(str(name) for report in reports.values() for name in report.get("erased") or ())
            lists = " | ".join(entry.get("files", ())), " | ".join(erased)
            text = json.dumps(reports, ensure_ascii=False) if reports else ""
            yield [job.row, *self.plan.cells(job).values(), self.status(job), *lists, entry.get("error", ""), text]

    def close(self) -> None:
        with self._lock, self._journal:
            tables.write(self.folder / TABLE, self._lines())


@contextmanager
def opened(folder: Path, plan: Plan) -> Iterator[Manifest]:
    if (folder / TABLE).exists() and not (folder / JOURNAL).exists():
        raise ErasureError(f"{folder} has a {TABLE} that is not a batch's. Choose another --out.")
    with writing_to(folder / IMAGES):
        try:
            lock = FileLock(folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise ErasureError(
                f"Another batch is writing to {folder}. Wait for it, or choose another --out."
            ) from error
        with lock, (folder / JOURNAL).open("a+b") as journal:
            manifest = Manifest(folder, plan, journal)
            try:
                yield manifest
            finally:
                manifest.close()
