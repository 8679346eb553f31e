"""Run jobs on a Ray cluster.

Each job is a task that asks for a share of a GPU and hands itself to that GPU's actor, which holds a ComfyUI. Ray
places the tasks, and retries elsewhere those of a node that dies. Jobs sent straight to an actor would wait for its
node for ever.
"""

import os
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...reporting.errors import ErasureError
from ..client import Client, Graph, LostError, UnreachableError
from .manifest import Manifest
from .outcome import Outcome, attempt
from .plan import Job
from .servers import LANES, Finished

_RETRIES = 4
_ACTORS: dict[str, Any] = {}
"""An actor lives as long as the handle in the process that made it."""


class _Host:
    def __init__(self, comfyui: Path, arguments: Sequence[str], gpu: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        from ..launch import serve  # it imports torch, which reads that variable

        self._stack = ExitStack()
        # Two servers with one output folder would number their files alike.
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="erasure-"))
        folders = ["--output-directory", scratch, "--temp-directory", scratch]
        self._url = self._stack.enter_context(serve(comfyui, Path(scratch, "comfyui.log"), [*arguments, *folders])).url

    def run(self, graph: Graph) -> Outcome:
        try:
            return attempt(Client(self._url), graph, str(uuid.uuid4()))
        except (UnreachableError, LostError):
            self._stack.close()
            os._exit(1)  # Ray retries the task, which starts a new actor

    def __ray_shutdown__(self) -> None:
        self._stack.close()


def _task(graph: Graph, comfyui: Path, arguments: Sequence[str]) -> tuple[Outcome, str]:
    node, (gpu,) = ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()
    name, here = f"{node[:12]}/gpu{gpu}", NodeAffinitySchedulingStrategy(node, soft=False)
    actor: Any = ray.remote(_Host)
    options = {"name": name, "get_if_exists": True, "num_cpus": 0, "max_concurrency": LANES}
    host = actor.options(**options, scheduling_strategy=here).remote(comfyui, arguments, str(gpu))
    _ACTORS.setdefault(host._actor_id.hex(), host)
    return ray.get(host.run.remote(graph)), name


def _outcome(task: Any) -> tuple[Outcome, str]:
    """With the name of the actor, if one answered."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        return Outcome(error=f"Ray could not run ComfyUI: {str(error).strip().rpartition('ErasureError: ')[2]}"), ""


@dataclass(frozen=True)
class Cluster:
    address: str
    comfyui: Path
    arguments: Sequence[str] = ()

    def _connected(self) -> Any:
        """The task."""
        try:
            if not ray.is_initialized():
                ray.init(self.address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError) as error:
            raise ErasureError(f"No Ray cluster answers at {self.address} ({error}).") from error
        if not ray.cluster_resources().get("GPU"):
            raise ErasureError("This Ray cluster has no GPU. To use a CPU node, start it with --num-gpus 1.")
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": 1 / LANES, "max_calls": 0, "max_retries": _RETRIES}
        return ray.remote(**options, retry_exceptions=[ray.exceptions.RayActorError])(_task)

    def everywhere(self, graph: Graph) -> None:
        task = self._connected()
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("GPU"):
                there = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True))
                if error := _outcome(there.remote(graph, self.comfyui, self.arguments))[0].error:
                    raise ErasureError(error)

    def run(self, jobs: Sequence[Job], manifest: Manifest, finished: Finished) -> None:
        task = self._connected()
        ahead, drew = iter(jobs), False
        running: dict[Any, Job] = {}
        while True:
            room = 2 * LANES * max(int(ray.cluster_resources().get("GPU", 0)), 1) - len(running)
            for job in islice(ahead, max(room, 0)):
                running[task.remote(manifest.plan.graph(job), self.comfyui, self.arguments)] = job
            if not running:
                return
            (ready,), _ = ray.wait([*running])
            outcome, name = _outcome(ready)
            if not (drew := drew or bool(name)):
                raise ErasureError(outcome.error)
            finished(running.pop(ready), outcome, name)
