"""`erasure batch`: run the rows that a folder lacks, and sum up."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from ...reporting.errors import ErasureError
from ..graph import is_link
from .backend import Backend
from .manifest import DONE, FAILED, OUTDATED_IMAGES, TABLE, WITHHELD, Manifest, open_manifest
from .outcome import Outcome
from .plan import Job, Plan
from .rows import read_rows
from .sources import source_inputs, sources_of_plan
from .workflow import Workflow

_CAUSES_SHOWN = 20
_NOTES_SHOWN = 10


def _check_sources(manifest: Manifest, backend: Backend) -> None:
    """Mark the rows as outdated whose tables, Mappers or LoRAs have changed, and say what cannot be checked."""
    workflow = manifest.plan.workflow
    for one in source_inputs(workflow):
        if is_link(workflow[one]):
            print(f"{workflow.column(one)} is computed by another node, so a change in that file is not noticed.")
    sources = sources_of_plan(manifest.plan)
    if not sources:
        return
    snapshot = backend.snapshot(sources)
    for warning in snapshot.warnings():
        print(warning)
    for source, count in manifest.compare_with(snapshot).items():
        place = manifest.folder / OUTDATED_IMAGES
        print(f"{source} has changed, so {count} rows are drawn again. Their old files are in {place}")
    if count := manifest.count_without_sources():
        print(f"{count} finished rows have no record of the files that made them, and are kept as they are.")


def _run_jobs(jobs: Sequence[Job], manifest: Manifest, backend: Backend, label: str) -> None:
    total, counted = len(manifest.plan.jobs), set()
    with tqdm(desc=label, total=total, initial=total - len(jobs), unit="row", disable=None) as bar:

        def on_finished(job: Job, outcome: Outcome, server: str) -> None:
            if changed := manifest.snapshot.changed(outcome.sources, server):
                raise ErasureError(
                    f"{changed[0]} changed on {server} while the batch ran. Run the same command again, which draws "
                    "the rows with the new version."
                )
            manifest.record(job, outcome, server)
            if job.key not in counted:
                counted.add(job.key)
                bar.update()

        for job in jobs:
            if job.fault:
                on_finished(job, Outcome(error=job.fault), "")
        if runnable := [job for job in jobs if not job.fault]:
            backend.run(runnable, manifest, on_finished)


def _summary(manifest: Manifest, run_now: Sequence[Job]) -> str:
    jobs = manifest.plan.jobs
    counts = Counter(map(manifest.status, jobs))
    done_now = sum(manifest.status(job) == DONE for job in run_now)
    summary = f"{done_now} done now, {counts[DONE] - done_now} done before, {counts[FAILED]} failed"
    summary += f", {counts[WITHHELD]} withheld"
    if partly := sum(map(manifest.is_partly_withheld, jobs)):
        summary += f" (and some images of {partly} done rows)"
    return summary


def complete(manifest: Manifest, backend: Backend, label: str = "") -> None:
    """Run the rows that are missing, outdated or failed. If any fails, raise an error once the others are done."""
    _check_sources(manifest, backend)
    jobs = manifest.unfinished()
    _run_jobs(jobs, manifest, backend, label)
    print(f"{label or 'Rows'}: {_summary(manifest, jobs)}. See {manifest.folder / TABLE}")
    causes = Counter(manifest.entry(job)["error"] for job in jobs if manifest.status(job) == FAILED)
    if causes:
        heading = f"{causes.total()} of {len(manifest.plan.jobs)} rows failed. A rerun tries them again."
        lines = [f"  {count} x {cause}" for cause, count in causes.most_common(_CAUSES_SHOWN)]
        raise ErasureError("\n".join([heading, *lines]))


def print_notes(notes: Sequence[str], unused_columns: Sequence[str]) -> None:
    """Tell the user which lines and columns of a table were not used."""
    for note in notes[:_NOTES_SHOWN]:
        print(note)
    if len(notes) > _NOTES_SHOWN:
        print(f"And {len(notes) - _NOTES_SHOWN} more such lines.")
    if unused_columns:
        print(f"Not used: {', '.join(map(repr, unused_columns))}.")


def run_batch(workflow_file: Path, rows_file: Path, out: Path, backend: Backend) -> None:
    workflow = Workflow.read(workflow_file)
    table = read_rows(rows_file, workflow)
    plan = Plan(workflow, table.rows)
    for column, inputs in plan.columns.items():
        print(f"The column {column!r} sets {', '.join(map(workflow.column, inputs))}.")
    print_notes(table.notes, plan.unused_columns)
    del table  # its rows take more memory than the whole plan
    with open_manifest(out, plan) as manifest:
        complete(manifest, backend)
