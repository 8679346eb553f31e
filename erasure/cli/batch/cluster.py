"""Running jobs on a Ray cluster.

Each job is a task that asks for a share of a GPU and hands itself to that GPU's actor, which holds a ComfyUI. Ray
places the tasks, and retries elsewhere those of a node that dies. Jobs sent straight to an actor would wait for its
node for ever.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...reporting.errors import ErasureError
from ..client import Client
from ..connection import ServerError
from .attempt import attempt, new_job_id
from .backend import OnFinished
from .manifest import Manifest
from .outcome import Outcome
from .plan import Job
from .settings import BatchSettings
from .sources import Snapshot, fetch_digests
from .workflow import Workflow

Work = Callable[[Client], Any]
"""Something to do with the ComfyUI of whichever GPU gets the task."""

_ACTORS: dict[str, Any] = {}
"""An actor lives as long as the handle in the process that made it, so the handles are kept here."""


class _ComfyActor:
    """Starts a ComfyUI on one GPU, and does work with it."""

    def __init__(self, comfyui: Path, arguments: Sequence[str], gpu: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        from ..launch import serve  # it imports torch, which reads that variable

        self._stack = ExitStack()
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="erasure-"))
        folders = ["--output-directory", scratch, "--temp-directory", scratch]
        self._url = self._stack.enter_context(serve(comfyui, Path(scratch, "comfyui.log"), [*arguments, *folders])).url

    def do(self, work: Work) -> Any:
        try:
            return work(Client(self._url))
        except ServerError:
            self._stack.close()
            os._exit(1)  # Ray retries the task, which starts a new actor

    def __ray_shutdown__(self) -> None:
        self._stack.close()


def _task(work: Work, comfyui: Path, arguments: Sequence[str]) -> tuple[Any, str]:
    """Hand work to the actor of this task's GPU. Return its result, and the actor's name."""
    node, (gpu,) = ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()
    name = f"{node[:12]}/gpu{gpu}"
    actor_class: Any = ray.remote(_ComfyActor)
    actor = actor_class.options(
        name=name,
        get_if_exists=True,
        num_cpus=0,
        max_concurrency=BatchSettings.jobs_per_server,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
    ).remote(comfyui, arguments, str(gpu))
    _ACTORS.setdefault(actor._actor_id.hex(), actor)
    return ray.get(actor.do.remote(work)), name


def _run_workflow(workflow: Workflow, client: Client) -> Outcome:
    return attempt(client, workflow, new_job_id())


def _result_of(task: Any) -> tuple[Any, str]:
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("ErasureError: ")[2]
        raise ErasureError(f"Ray could not run ComfyUI: {cause}") from error


def _gpu_count() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


@dataclass(frozen=True)
class Cluster:
    """A backend that starts a ComfyUI on each GPU of a Ray cluster."""

    address: str
    comfyui: Path
    arguments: Sequence[str] = ()

    def _remote_task(self) -> Any:
        """Connect to the cluster if need be, and return `_task` as a remote function."""
        try:
            if not ray.is_initialized():
                ray.init(self.address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError) as error:
            raise ErasureError(f"No Ray cluster answers at {self.address} ({error}).") from error
        if not _gpu_count():
            raise ErasureError("This Ray cluster has no GPU. To use a CPU node, start it with --num-gpus 1.")
        options: dict[str, Any] = {
            "num_cpus": 0,
            "num_gpus": 1 / BatchSettings.jobs_per_server,
            "max_calls": 0,
            "max_retries": BatchSettings.ray_retries,
            "retry_exceptions": [ray.exceptions.RayActorError],
        }
        return ray.remote(**options)(_task)

    def _on_each_node(self, work: Work) -> Iterator[tuple[Any, str]]:
        task = self._remote_task()
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("GPU"):
                there = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True))
                yield _result_of(there.remote(work, self.comfyui, self.arguments))

    def snapshot(self, sources: Sequence[str]) -> Snapshot:
        return Snapshot(
            {name: digests for digests, name in self._on_each_node(partial(fetch_digests, sources=sources))}
        )

    def run_everywhere(self, workflow: Workflow) -> None:
        for outcome, _ in self._on_each_node(partial(_run_workflow, workflow)):
            if outcome.error:
                raise ErasureError(outcome.error)

    def run(self, jobs: Sequence[Job], manifest: Manifest, on_finished: OnFinished) -> None:
        task, ahead = self._remote_task(), iter(jobs)
        running: dict[Any, Job] = {}
        any_actor_answered = False
        while True:
            # Twice what the GPUs take, so that Ray has a task at hand whenever one ends.
            room = 2 * BatchSettings.jobs_per_server * max(_gpu_count(), 1) - len(running)
            for job in islice(ahead, max(room, 0)):
                work = partial(_run_workflow, manifest.plan.graph(job))
                running[task.remote(work, self.comfyui, self.arguments)] = job
            if not running:
                return
            (ready,), _ = ray.wait(list(running))
            try:
                outcome, name = _result_of(ready)
                any_actor_answered = True
            except ErasureError as error:
                if not any_actor_answered:  # then ComfyUI does not start, and every row would fail alike
                    raise
                outcome, name = Outcome(error=str(error)), ""
            on_finished(running.pop(ready), outcome, name)
