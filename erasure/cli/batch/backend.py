"""What a batch needs of the machines that run its jobs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from .manifest import Manifest
from .outcome import Outcome
from .plan import Job
from .sources import Snapshot
from .workflow import Workflow

OnFinished = Callable[[Job, Outcome, str], None]
"""Called with a job, its outcome and its server's name. It is called again if a failed job is tried elsewhere."""


class Backend(Protocol):
    def snapshot(self, sources: Sequence[str]) -> Snapshot:
        """Ask every machine for the digests of those files."""

    def run(self, jobs: Sequence[Job], manifest: Manifest, on_finished: OnFinished) -> None:
        """Share the jobs among the machines, and return when each has an outcome."""

    def run_everywhere(self, workflow: Workflow) -> None:
        """Run a workflow on every machine in turn. Where they share their files, the first one does the work."""
