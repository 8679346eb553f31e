"""ComfyUI's HTTP API: queue a graph, wait for it, and fetch what it made."""

import io
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
from PIL import Image

from ..reporting.errors import ErasureError
from .connection import Connection, ServerError
from .graph import Graph, Output

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_POLLS_PER_QUEUE_CHECK = 20
"""The queue's listing is long, so it is fetched only once in this many polls of the history."""
_NOT_THERE = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)


class LostJobError(ServerError):
    """The server knows nothing of a job: it was restarted, or its queue was cleared."""


class MissingFileError(ErasureError):
    """The server lists a file that it does not have."""


@dataclass(frozen=True)
class Result:
    """A finished job."""

    client: "Client"
    outputs: dict[str, Any]
    """What each node shows in the editor, by its id."""
    output_nodes: Sequence[str] = ()
    """The nodes for whose sake the job ran, such as savers and previews."""
    cached_nodes: Sequence[str] = ()
    """The nodes that did not run, because the server had their results from an earlier job."""

    def report(self, node: Output) -> dict[str, Any]:
        """Return the node's first report."""
        return json.loads(self.outputs[node.node]["report"][0])

    def images(self, node: Output) -> list[Image.Image]:
        return [Image.open(io.BytesIO(self.client.download(file))) for file in self.outputs[node.node]["images"]]


def _why_refused(reply: dict[str, Any]) -> str:
    faults = [
        f"{node['class_type']}: {fault['message']} ({fault['details']})"
        for node in reply["node_errors"].values()
        for fault in node["errors"]
    ]
    return f"ComfyUI refused the workflow. {' '.join(faults) or reply['error']['message']}"


class Client(Connection):
    def get_if_there(self, path: str, query: Mapping[str, str]) -> requests.Response | None:
        """Fetch something that the server may not have, and return None if it does not."""
        response = self.request("GET", path, _NOT_THERE, params=query)
        if not response.ok:
            self.waiting_jobs()  # a gateway that has lost its server answers 404 to everything
            response = self.request("GET", path, _NOT_THERE, params=query)
        return response if response.ok else None

    def download(self, file: dict[str, str]) -> bytes:
        """Return the content of a file that a node has listed."""
        response = self.get_if_there("view", file)
        if response is None:
            raise MissingFileError(f"{self.name} lists the file {file['filename']!r}, but does not have it.")
        return response.content

    def queue(self, graph: Graph, client_id: str = "erasure", prompt_id: str | None = None) -> str:
        """Send a graph to the server's queue, and return the job's id."""
        body = {"prompt": graph.nodes, "client_id": client_id, "prompt_id": prompt_id}
        reply = self.json_of(self.request("POST", "prompt", [HTTPStatus.BAD_REQUEST], json=body))
        if reply["node_errors"] or "error" in reply:  # the host queues whatever outputs are valid, and drops the others
            raise ErasureError(_why_refused(reply))
        return reply["prompt_id"]

    def check(self) -> None:
        """Raise ServerError unless a ComfyUI answers here. A wrong address fails at once, whatever the patience."""
        if not self.request("GET", "queue", [HTTPStatus.NOT_FOUND], wait_for_start=False).ok:
            raise ServerError(f"{self.name} answers /queue with the status 404, so it is not the address of a ComfyUI.")
        self.waiting_jobs()

    def waiting_jobs(self) -> list[str]:
        """Return the ids of the jobs that are running or queued."""
        reply = self.json_of(self.request("GET", "queue"))
        try:
            return [item[1] for item in (*reply["queue_running"], *reply["queue_pending"])]
        except (LookupError, TypeError) as error:
            raise ServerError(f"{self.name} is not the address of a ComfyUI.") from error

    def _history(self, prompt_id: str) -> dict[str, Any] | None:
        return self.json_of(self.request("GET", f"history/{prompt_id}")).get(prompt_id)

    def knows(self, prompt_id: str) -> bool:
        """Return whether the server has a job. Jobs move from the queue to the history, so it asks in that order."""
        return prompt_id in self.waiting_jobs() or self._history(prompt_id) is not None

    def wait(self, prompt_id: str) -> Result:
        """Wait until a job has ended, and raise its error if it failed."""
        pause, polls = _FIRST_PAUSE, 0
        while not (entry := self._history(prompt_id)):
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)
            polls += 1
            if polls % _POLLS_PER_QUEUE_CHECK == 0 and not self.knows(prompt_id):
                raise LostJobError(f"ComfyUI at {self.name} lost the prompt. Was it restarted?")
        events = dict(entry["status"]["messages"])
        if failure := events.get("execution_error"):
            raise ErasureError(f"{failure['node_type']}: {failure['exception_message'].strip()}")
        if "execution_interrupted" in events:
            raise ErasureError("The run was cancelled.")
        output_nodes = entry["prompt"][4]  # after the job's number, id, graph and extra data
        return Result(self, entry["outputs"], output_nodes, events.get("execution_cached", {}).get("nodes", ()))

    def run(self, graph: Graph) -> Result:
        return self.wait(self.queue(graph))
