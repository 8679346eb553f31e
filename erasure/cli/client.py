"""ComfyUI's HTTP API."""

import io
import json
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import requests
from PIL import Image

from ..errors import ErasureError

_TIMEOUT = 60
_POLL = 0.02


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

    def add(self, class_type: str, **inputs: Any) -> Output:
        node = str(len(self.nodes) + 1)
        self.nodes[node] = {"class_type": class_type, "inputs": inputs}
        return Output(node)


@dataclass(frozen=True)
class Result:
    client: "Client"
    outputs: dict[str, Any]

    def report(self, node: Output) -> dict[str, Any]:
        return json.loads(self.outputs[node.node]["report"][0])

    def images(self, node: Output) -> list[Image.Image]:
        files = self.outputs[node.node]["images"]
        return [Image.open(io.BytesIO(self.client.request("GET", "view", params=file).content)) for file in files]


class Client:
    def __init__(self, url: str) -> None:
        self.url = url
        self._session = requests.Session()
        self._session.trust_env = False  # a proxy cannot reach this machine's own ports

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            response = self._session.request(method, f"{self.url}/{path}", timeout=_TIMEOUT, **options)
        except requests.RequestException as error:
            raise ErasureError(f"ComfyUI at {self.url} does not answer.") from error
        if not response.ok:
            raise ErasureError(f"ComfyUI refused the request ({response.status_code}): {response.text}")
        return response

    def queue(self, graph: Graph, client_id: str = "erasure") -> str:
        reply = self.request("POST", "prompt", json={"prompt": graph.nodes, "client_id": client_id}).json()
        if reply["node_errors"]:  # the host queues whatever outputs are valid, and drops the others
            raise ErasureError(f"ComfyUI refused a part of the workflow: {reply['node_errors']}")
        return reply["prompt_id"]

    def wait(self, prompt_id: str) -> Result:
        pause = _POLL
        while not (entry := self.request("GET", f"history/{prompt_id}").json().get(prompt_id)):
            time.sleep(pause)
            pause = min(pause * 1.2, 0.5)
        for event, details in entry["status"]["messages"]:
            if event == "execution_error":
                raise ErasureError(f"{details['node_type']}: {details['exception_message'].strip()}")
            if event == "execution_interrupted":
                raise ErasureError("The run was cancelled.")
        return Result(self, entry["outputs"])

    def run(self, graph: Graph) -> Result:
        return self.wait(self.queue(graph))
