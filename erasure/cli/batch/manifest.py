"""A batch's folder: the images, the state of each row, and manifest.csv, which shows that state to people."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ...reporting.errors import ErasureError
from ...storage.disk import write_whole, writing_to
from ...storage.sheets import write_csv
from .file_checks import file_fault
from .journal import Entry, Journal
from .outcome import Outcome
from .plan import Job, Plan
from .sources import Snapshot

JOURNAL, TABLE, IMAGES, OUTDATED_IMAGES = "manifest.jsonl", "manifest.csv", "images", "outdated"
DONE, WITHHELD, FAILED, QUEUED, OUTDATED, MISSING = "done", "withheld", "failed", "queued", "outdated", "missing"
FINISHED = (DONE, WITHHELD)
"""A row with one of these statuses is not run again."""

_RESULT_COLUMNS = ("status", "files", "erased", "error", "reports", "suspected", "withheld", "sha256", "time")


class _Origin(NamedTuple):
    """The server that a row went to, and the digests that its sources had there."""

    server: str
    digests: tuple[tuple[str, str | None], ...]


class _RowState(NamedTuple):
    status: str
    offset: int
    """Where the row's last entry is in the journal."""
    origin: _Origin
    partly_withheld: bool


def _timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


def _names_in(reports: dict[str, Any], key: str) -> str:
    """Return the concepts that any of the reports lists under a key, each once."""
    return " | ".join(dict.fromkeys(str(name) for report in reports.values() for name in report.get(key) or ()))


class Manifest:
    def __init__(self, folder: Path, plan: Plan, journal: Journal) -> None:
        self.folder, self.plan, self._journal = folder, plan, journal
        self.snapshot = Snapshot({})
        """The sources as the servers have them now."""
        self._rows: dict[str, _RowState] = {}
        self._origins: dict[_Origin, _Origin] = {}
        self._load()

    def _load(self) -> None:
        sizes = {f"{IMAGES}/{file.name}": file.stat().st_size for file in os.scandir(self.folder / IMAGES)}
        from_version_1: dict[str, int] = {}
        for offset, entry in self._journal.replay():
            files = entry.get("files", [])
            found_sizes = [sizes.get(name) for name in files]
            from_version_1.pop(entry["key"], None)
            if None in found_sizes or entry.get("bytes", found_sizes) != found_sizes:
                entry["status"] = MISSING
            elif entry["status"] == DONE and "sha256" not in entry:
                from_version_1[entry["key"]] = offset
            self._remember(offset, entry)
        for offset in from_version_1.values():
            self._upgrade(self._journal.entry_at(offset))

    def _upgrade(self, entry: Entry) -> None:
        """Check the files of a row that version 1 called done without looking, and record their digests."""
        paths = [self.folder / name for name in entry.get("files", ())]
        contents = [path.read_bytes() for path in paths]
        if not paths or any(file_fault(path.suffix, data) for path, data in zip(paths, contents, strict=True)):
            self._write({"key": entry["key"], "status": MISSING})
            return
        written = datetime.fromtimestamp(paths[-1].stat().st_mtime, UTC)
        self._write(entry | self._file_fields(contents, written))

    @staticmethod
    def _file_fields(contents: list[bytes], moment: datetime) -> Entry:
        digests = [hashlib.sha256(data).hexdigest() for data in contents]
        return {"sha256": digests, "bytes": [len(data) for data in contents], "time": _timestamp(moment)}

    def _remember(self, offset: int, entry: Entry) -> None:
        origin = _Origin(entry.get("server", ""), tuple(entry.get("sources", {}).items()))
        origin = self._origins.setdefault(origin, origin)  # a million rows share a few
        partly_withheld = entry["status"] == DONE and bool(entry.get("withheld"))
        self._rows[entry["key"]] = _RowState(entry["status"], offset, origin, partly_withheld)

    def _write(self, entry: Entry) -> None:
        self._remember(self._journal.append(entry), entry)

    def status(self, job: Job) -> str:
        return self._rows[job.key].status if job.key in self._rows else MISSING

    def is_partly_withheld(self, job: Job) -> bool:
        return job.key in self._rows and self._rows[job.key].partly_withheld

    def unfinished(self) -> list[Job]:
        return [job for job in self.plan.jobs if self.status(job) not in FINISHED]

    def entry(self, job: Job) -> Entry:
        """Return the last thing that the journal says about a row."""
        if self.status(job) == MISSING:
            return {}
        return self._journal.entry_at(self._rows[job.key].offset)

    def sent_to(self, server: str, job: Job) -> str | None:
        """Return the id under which an earlier run sent a job to that server, if it did."""
        if self.status(job) == QUEUED and self._rows[job.key].origin.server == server:
            return self.entry(job)["prompt_id"]
        return None

    def note_queued(self, job: Job, server: str, prompt_id: str) -> None:
        """Note a job before it is sent, so that a later run can ask that server for it."""
        sources = self.snapshot.by_server.get(server, {})
        self._write({"key": job.key, "status": QUEUED, "server": server, "prompt_id": prompt_id, "sources": sources})

    def record(self, job: Job, outcome: Outcome, server: str = "") -> None:
        """Save a job's files, and then note it as done, withheld or failed."""
        stem = f"{IMAGES}/{job.row:06}-{job.key[:8]}"
        occurrence = job.key.rpartition("-")[2]
        if occurrence != "1":  # after the table is reordered, this row may have the number that an equal one had
            stem += f".{occurrence}"
        names = [f"{stem}-{index}{file.suffix}" for index, file in enumerate(outcome.files, 1)]
        with writing_to(self.folder / IMAGES):
            for name, file in zip(names, outcome.files, strict=True):
                write_whole(self.folder / name, file.data)
        status = WITHHELD if outcome.all_withheld else DONE
        entry = {
            "key": job.key,
            "status": FAILED if outcome.error else status,
            "row": job.row,
            "cells": self.plan.cells(job),
            "files": names,
            "reports": outcome.reports,
            "error": outcome.error,
            "withheld": outcome.withheld,
            "server": server,
            "sources": outcome.sources,
        }
        self._write(entry | self._file_fields([file.data for file in outcome.files], datetime.now(UTC)))

    def _set_aside(self, key: str, changed: list[str]) -> None:
        """Move a row's files out of the images folder, under names that no later version of them will take."""
        entry = self._journal.entry_at(self._rows[key].offset)
        for name, digest in zip(entry.get("files", ()), entry.get("sha256", ()), strict=True):
            path = self.folder / IMAGES / Path(name).name
            with writing_to(self.folder / OUTDATED_IMAGES):
                path.replace(self.folder / OUTDATED_IMAGES / f"{path.stem}-{digest[:8]}{path.suffix}")
        self._write({"key": key, "status": OUTDATED, "error": f"{' and '.join(changed)} changed after it was drawn."})

    def compare_with(self, snapshot: Snapshot) -> Counter[str]:
        """Mark the rows that other files made as outdated. Return how many finished rows each source has outdated."""
        self.snapshot = snapshot
        changes = {origin: snapshot.changed(dict(origin.digests), origin.server) for origin in self._origins}
        outdated = {
            key: changes[row.origin]
            for key, row in self._rows.items()
            if row.status in (*FINISHED, QUEUED) and changes[row.origin]
        }
        counts = Counter(
            one for key, changed in outdated.items() for one in changed if self._rows[key].status != QUEUED
        )
        for source in filter(snapshot.is_gone, counts):
            raise ErasureError(
                f"{source} made {counts[source]} of the rows in {self.folder}, and no server has it now. They were "
                "left as they are. Put it back, or choose another --out."
            )
        for key, changed in outdated.items():
            self._set_aside(key, changed)
        return counts

    def count_without_sources(self) -> int:
        """Return how many finished rows have no record of the sources that made them."""
        return sum(self.status(job) in FINISHED and not self._rows[job.key].origin.digests for job in self.plan.jobs)

    def _table_line(self, job: Job) -> list[Any]:
        entry = self.entry(job)
        reports = entry.get("reports", {})
        results = {
            "status": self.status(job),
            "files": " | ".join(entry.get("files", ())),
            "erased": _names_in(reports, "erased"),
            "error": entry.get("error", ""),
            "reports": json.dumps(reports, ensure_ascii=False) if reports else "",
            "suspected": _names_in(reports, "suspected"),
            "withheld": entry.get("withheld", ""),
            "sha256": " | ".join(entry.get("sha256", ())),
            "time": entry.get("time", ""),
        }
        return [job.row, *self.plan.cells(job).values(), *(results[column] for column in _RESULT_COLUMNS)]

    def _table_lines(self) -> Iterator[list[Any]]:
        yield ["row", *self.plan.cells(self.plan.jobs[0]), *_RESULT_COLUMNS]
        yield from map(self._table_line, self.plan.jobs)

    def write_table(self) -> None:
        with writing_to(self.folder):
            write_csv(self.folder / TABLE, self._table_lines())


@contextmanager
def open_manifest(folder: Path, plan: Plan) -> Iterator[Manifest]:
    """Lock a batch's folder and read its state. However the block ends, manifest.csv is written."""
    if (folder / TABLE).exists() and not (folder / JOURNAL).exists():
        raise ErasureError(f"{folder} has a {TABLE} that is not a batch's. Choose another --out.")
    with ExitStack() as stack:
        with writing_to(folder / IMAGES):
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout as error:
                message = f"Another batch is writing to {folder}. Wait for it, or choose another --out."
                raise ErasureError(message) from error
            file = stack.enter_context((folder / JOURNAL).open("a+b"))
        manifest = Manifest(folder, plan, Journal(folder / JOURNAL, file, plan.digest))
        stack.callback(manifest.write_table)
        yield manifest
