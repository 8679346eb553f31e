"""A user's workflow in the API's format: reading it, naming its inputs, and following its links."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...reporting.errors import ErasureError
from ...storage.tables import normal_heading
from ...storage.text_files import parse_json, read_text
from ..graph import Graph, is_link

_MAX_BYTES = 64 << 20
_EXPORT = "In the editor, choose File > Export (API)."


class Input(NamedTuple):
    """One input of one node."""

    node: str
    name: str


def _is_node(value: object) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("class_type"), str) and isinstance(value.get("inputs"), dict)
    )


def _nodes_of(path: Path) -> dict[str, Any]:
    text = read_text(path, _MAX_BYTES)
    try:
        nodes = parse_json(text)
    except ValueError as error:
        raise ErasureError(f"{path.name} is not JSON ({error}). {_EXPORT}") from error
    if isinstance(nodes, dict) and isinstance(nodes.get("nodes"), list):
        raise ErasureError(f"{path.name} is saved in the editor's format, which the API does not take. {_EXPORT}")
    if isinstance(nodes, dict) and "prompt" in nodes and not _is_node(nodes["prompt"]):
        nodes = nodes["prompt"]  # the body of a request to /prompt
    if not (isinstance(nodes, dict) and nodes):
        raise ErasureError(f"{path.name} is not a workflow in the API's format. {_EXPORT}")
    for key, node in nodes.items():
        if not _is_node(node):
            raise ErasureError(f"{path.name}: {key[:60]!r} is no node with a class_type and inputs. {_EXPORT}")
        if not isinstance(node.get("_meta", {}), dict):
            del node["_meta"]  # the host, too, takes it for a mapping when it words an error
    return nodes


class Workflow(Graph):
    @classmethod
    def read(cls, path: Path) -> "Workflow":
        workflow = cls(_nodes_of(path))
        for one in workflow.inputs():
            if is_link(workflow[one]) and workflow[one][0] not in workflow.nodes:
                raise ErasureError(f"{path.name}: {workflow.column(one)} is linked to a missing node. {_EXPORT}")
        return workflow

    def __getitem__(self, one: Input) -> Any:
        return self.nodes[one.node]["inputs"][one.name]

    def inputs(self, node: str | None = None) -> list[Input]:
        """Return the inputs of one node, or of all."""
        keys = [node] if node else self.nodes
        return [Input(key, name) for key in keys for name in self.nodes[key]["inputs"]]

    def widgets(self, node: str | None = None) -> list[Input]:
        """Return the inputs that hold a value, and not a link."""
        return [one for one in self.inputs(node) if not is_link(self[one])]

    def class_of(self, node: str) -> str:
        return self.nodes[node]["class_type"]

    def title(self, node: str) -> str:
        return str(self.nodes[node].get("_meta", {}).get("title") or self.class_of(node))

    def label(self, node: str) -> str:
        """Return a node's title, or its number where another node has that title too."""
        title = normal_heading(self.title(node))
        namesakes = [other for other in self.nodes if normal_heading(self.title(other)) == title]
        return self.title(node) if len(namesakes) == 1 else f"#{node}"

    def column(self, one: Input) -> str:
        """Return the heading of the column that would set an input."""
        return f"{self.label(one.node)}.{one.name}"

    def inputs_by_column(self) -> dict[str, list[Input]]:
        """Return the inputs under each heading that names them: by their node's title, and by its number."""
        named = defaultdict(list)
        for one in self.inputs():
            for node in (self.title(one.node), f"#{one.node}"):
                named[normal_heading(f"{node}.{one.name}")].append(one)
        return dict(named)

    def changed(self, values: Mapping[Input, Any]) -> "Workflow":
        """Return a copy in which some inputs have other values. The nodes that stay the same are shared."""
        nodes = dict(self.nodes)
        for (node, name), value in values.items():
            nodes[node] = nodes[node] | {"inputs": nodes[node]["inputs"] | {name: value}}
        return Workflow(nodes)

    def samplers(self) -> list[str]:
        return [key for key, node in self.nodes.items() if "latent_image" in node["inputs"]]

    def savers(self) -> list[str]:
        return [key for key, node in self.nodes.items() if "filename_prefix" in node["inputs"]]

    def consumers(self, node: str, slot: int | None = None) -> set[str]:
        """Return the nodes that are linked to one output of a node, or to any."""
        links = {one: self[one] for one in self.inputs() if is_link(self[one])}
        return {one.node for one, link in links.items() if link[0] == node and slot in (None, link[1])}

    def upstream(self, nodes: Iterable[str]) -> set[str]:
        """Return those nodes, and every node that feeds them."""
        found, ahead = set(), list(nodes)
        while ahead:
            node = ahead.pop()
            if node not in found:
                found.add(node)
                ahead += [self[one][0] for one in self.inputs(node) if is_link(self[one])]
        return found

    def behind_primitives(self, one: Input) -> Input:
        """Follow an input's link through primitive nodes. The result is a widget, unless a node computes the value."""
        for _ in self.nodes:  # links that go round in a circle must not be followed for ever
            if not is_link(self[one]) or list(self.nodes[self[one][0]]["inputs"]) != ["value"]:
                break
            one = Input(self[one][0], "value")
        return one
