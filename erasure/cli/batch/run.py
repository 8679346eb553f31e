"""Run what a folder lacks of a plan."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from ...reporting.errors import ErasureError
from ..client import Graph
from .manifest import FAILED, TABLE, Manifest, opened
from .outcome import Outcome
from .plan import Job, Plan
from .rows import read_rows
from .servers import Finished
from .workflow import Workflow

_CAUSES_SHOWN = 5


class Backend(Protocol):
    def run(self, jobs: Sequence[Job], manifest: Manifest, finished: Finished) -> None: ...

    def everywhere(self, graph: Graph) -> None:
        """Run it on every machine, one after another: where they share their files, the first does the work."""


def complete(manifest: Manifest, backend: Backend, label: str = "") -> None:
    """Rows that failed before are tried again. Raises, once the rest are done, if any fails."""
    jobs, missing = manifest.plan.jobs, manifest.missing()
    seen: set[str] = set()
    with tqdm(desc=label, total=len(jobs), initial=len(jobs) - len(missing), unit="row", disable=None) as bar:

        def finished(job: Job, outcome: Outcome, server: str) -> None:
            bar.update(job.key not in seen)
            seen.add(job.key)
            manifest.record(job, outcome, server)

        for job in missing:
            if job.fault:
                finished(job, Outcome(error=job.fault), "")
        if sound := [job for job in missing if not job.fault]:
            backend.run(sound, manifest, finished)

    failed = [job for job in missing if manifest.status(job) == FAILED]
    counts = f"{len(missing) - len(failed)} done now, {len(jobs) - len(missing)} done before, {len(failed)} failed"
    print(f"{label or 'Rows'}: {counts}. See {manifest.folder / TABLE}")
    if causes := Counter(manifest.entry(job)["error"] for job in failed):
        lines = [f"  {count} x {cause}" for cause, count in causes.most_common(_CAUSES_SHOWN)]
        raise ErasureError("\n".join([f"{len(failed)} of {len(jobs)} rows failed. A rerun tries them again.", *lines]))


def run_batch(workflow_file: Path, rows_file: Path, out: Path, backend: Backend) -> None:
    workflow = Workflow.read(workflow_file)
    plan = Plan(workflow, read_rows(rows_file, workflow))
    for column, inputs in plan.columns.items():
        print(f"The column {column!r} sets {', '.join(map(workflow.column, inputs))}.")
    if plan.ignored:
        print(f"Not used: {', '.join(map(repr, plan.ignored))}.")
    with opened(out, plan) as manifest:
        complete(manifest, backend)
