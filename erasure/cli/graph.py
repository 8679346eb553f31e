"""A workflow in the format of ComfyUI's API."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Output(NamedTuple):
    """One output of a node, which is also how the API writes a link. Call it to get another output of that node."""

    node: str
    slot: int = 0

    def __call__(self, slot: int) -> "Output":
        return Output(self.node, slot)


def is_link(value: object) -> bool:
    """Return whether an input's value is a link to another node's output."""
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)


@dataclass
class Graph:
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each node's class and inputs, by its id."""

    def add(self, class_type: str, title: str = "", /, **inputs: Any) -> Output:
        """Add a node under an unused id, and return its first output."""
        number = len(self.nodes) + 1
        while str(number) in self.nodes:
            number += 1
        node: dict[str, Any] = {"class_type": class_type, "inputs": inputs}
        if title:
            node["_meta"] = {"title": title}
        self.nodes[str(number)] = node
        return Output(str(number))

    def chain(self, class_type: str, link: str, rows: Iterable[dict[str, Any]]) -> Output:
        """Add a node for each set of inputs, feed each into the next one's input `link`, and return the last."""
        earlier: dict[str, Output] = {}
        for inputs in rows:
            earlier = {link: self.add(class_type, **inputs, **earlier)}
        return earlier[link]
