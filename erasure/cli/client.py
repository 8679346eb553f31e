"""ComfyUI's HTTP API."""

import io
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from PIL import Image

from ..reporting.errors import ErasureError

_TIMEOUT = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_POLLS_A_LOOK = 20
"""The queue, whose listing is long, is looked at only once in so many polls."""


class UnreachableError(ErasureError):
    """The server does not answer. It may again."""


class LostError(ErasureError):
    """The server knows nothing of a prompt: it was restarted, or its queue was cleared."""


class Output(NamedTuple):
    """A link, as the API writes it. Call it to get another output of the same node."""

    node: str
    slot: int = 0

    def __call__(self, slot: int) -> "Output":
        return Output(self.node, slot)


@dataclass
class Graph:
    """A workflow in the API's format."""

    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, class_type: str, title: str = "", /, **inputs: Any) -> Output:
        node = next(key for number in range(len(self.nodes) + 1, 10**9) if (key := str(number)) not in self.nodes)
        self.nodes[node] = {"class_type": class_type, "inputs": inputs} | ({"_meta": {"title": title}} if title else {})
        return Output(node)

    def chain(self, class_type: str, link: str, rows: Iterable[dict[str, Any]]) -> Output:
        """A node for each set of inputs, each fed by the one before through `link`. Gives the last."""
        earlier: dict[str, Output] = {}
        for inputs in rows:
            earlier = {link: self.add(class_type, **inputs, **earlier)}
        return earlier[link]


@dataclass(frozen=True)
class Result:
    client: "Client"
    outputs: dict[str, Any]

    def report(self, node: Output) -> dict[str, Any]:
        return json.loads(self.outputs[node.node]["report"][0])

    def images(self, node: Output) -> list[Image.Image]:
        return [Image.open(io.BytesIO(self.client.download(file))) for file in self.outputs[node.node]["images"]]


def _refusal(reply: dict[str, Any]) -> str:
    faults = [
        f"{node['class_type']}: {fault['message']} ({fault['details']})"
        for node in reply["node_errors"].values()
        for fault in node["errors"]
    ]
    return f"ComfyUI refused the workflow. {' '.join(faults) or reply['error']['message']}"


class Client:
    def __init__(self, url: str) -> None:
        self.url, parts = url.rstrip("/"), urlsplit(url)
        self.name = self.url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        """The address without any password."""
        self._session = requests.Session()
        self._session.trust_env = parts.hostname not in ("127.0.0.1", "localhost", "::1")  # no proxy can reach these

    def request(self, method: str, path: str, expected: int = 200, **options: Any) -> requests.Response:
        try:
            response = self._session.request(method, f"{self.url}/{path}", timeout=_TIMEOUT, **options)
        except requests.RequestException as error:
            raise UnreachableError(f"ComfyUI at {self.name} does not answer.") from error
        if response.status_code in (502, 503, 504):  # from a proxy in front of it
            raise UnreachableError(f"ComfyUI at {self.name} does not answer ({response.status_code}).")
        if not response.ok and response.status_code != expected:
            raise ErasureError(f"{self.name} refused the request ({response.status_code}): {response.text[:300]}")
        return response

    def download(self, file: dict[str, str]) -> bytes:
        return self.request("GET", "view", params=file).content

    def queue(self, graph: Graph, client_id: str = "erasure", prompt_id: str | None = None) -> str:
        body = {"prompt": graph.nodes, "client_id": client_id, "prompt_id": prompt_id}
        reply = self.request("POST", "prompt", 400, json=body).json()
        if reply["node_errors"] or "error" in reply:  # the host queues whatever outputs are valid, and drops the others
            raise ErasureError(_refusal(reply))
        return reply["prompt_id"]

    def _entry(self, prompt_id: str) -> dict[str, Any] | None:
        return self.request("GET", f"history/{prompt_id}").json().get(prompt_id)

    def knows(self, prompt_id: str) -> bool:
        """A prompt moves from the queue to the history, so they are asked in that order."""
        waiting = (item[1] for items in self.request("GET", "queue").json().values() for item in items)
        return prompt_id in waiting or self._entry(prompt_id) is not None

    def wait(self, prompt_id: str) -> Result:
        pause, polls = _FIRST_PAUSE, 0
        while not (entry := self._entry(prompt_id)):
            time.sleep(pause)
            pause, polls = min(pause * 1.2, _LONGEST_PAUSE), polls + 1
            if polls % _POLLS_A_LOOK == 0 and not self.knows(prompt_id):
                raise LostError(f"ComfyUI at {self.name} lost the prompt. Was it restarted?")
        for event, details in entry["status"]["messages"]:
            if event == "execution_error":
                raise ErasureError(f"{details['node_type']}: {details['exception_message'].strip()}")
            if event == "execution_interrupted":
                raise ErasureError("The run was cancelled.")
        return Result(self, entry["outputs"])

    def run(self, graph: Graph) -> Result:
        return self.wait(self.queue(graph))
