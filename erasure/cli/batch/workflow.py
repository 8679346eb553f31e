"""An API-format workflow, and which of its inputs a column sets."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...reporting.errors import ErasureError
from ...storage import tables
from ..client import Graph

PROMPT, SEED = "prompt", "seed"

_MAX_BYTES = 64 << 20
_EXPORT = "In the editor, choose File > Export (API)."
_TEXTS = re.compile(r"text(_[gl])?|clip_[gl]|(m?t5xx?l|llama|bert|qwen\w*)|(user_)?prompt")
_CARRIES_PROMPT = re.compile(r"guider|positive|cond(itioning)?(_?\w+)?")


class Input(NamedTuple):
    node: str
    name: str


def is_link(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)


class Workflow(Graph):
    @classmethod
    def read(cls, path: Path) -> "Workflow":
        with tables.opened(path, _MAX_BYTES) as file:
            text = file.read()
        try:
            nodes = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ErasureError(f"{path.name} is not JSON ({error}). {_EXPORT}") from error
        if isinstance(nodes, dict) and isinstance(nodes.get("nodes"), list):
            raise ErasureError(f"{path.name} is saved in the editor's format, which the API does not take. {_EXPORT}")
        if not (isinstance(nodes, dict) and nodes) or not all(
            isinstance(node, dict) and "class_type" in node and isinstance(node.get("inputs"), dict)
            for node in nodes.values()
        ):
            raise ErasureError(f"{path.name} is not a workflow in the API's format. {_EXPORT}")
        workflow = cls(nodes)
        for one in workflow.inputs():
            if is_link(link := workflow[one]) and link[0] not in nodes:
                raise ErasureError(f"{path.name}: {workflow.column(one)} is linked to a missing node. {_EXPORT}")
        return workflow

    def __getitem__(self, one: Input) -> Any:
        return self.nodes[one.node]["inputs"][one.name]

    def inputs(self, node: str | None = None) -> list[Input]:
        return [Input(key, name) for key in ([node] if node else self.nodes) for name in self.nodes[key]["inputs"]]

    def title(self, node: str) -> str:
        return str(self.nodes[node].get("_meta", {}).get("title") or self.nodes[node]["class_type"])

    def label(self, node: str) -> str:
        """Its title, or where that is not unique, its number."""
        twins = sum(tables.heading(self.title(other)) == tables.heading(self.title(node)) for other in self.nodes)
        return self.title(node) if twins == 1 else f"#{node}"

    def column(self, one: Input) -> str:
        return f"{self.label(one.node)}.{one.name}"

    def changed(self, values: Mapping[Input, Any]) -> Graph:
        nodes = dict(self.nodes)
        for (node, name), value in values.items():
            nodes[node] = nodes[node] | {"inputs": nodes[node]["inputs"] | {name: value}}
        return Graph(nodes)

    @property
    def saves(self) -> bool:
        return any(one.name == "filename_prefix" for one in self.inputs())

    def samplers(self) -> list[str]:
        return [key for key, node in self.nodes.items() if "latent_image" in node["inputs"]]

    def _source(self, one: Input) -> Input:
        """The widget that holds an input's value: its own, or that of a primitive node."""
        if not is_link(link := self[one]):
            return one
        if [own.name for own in self.inputs(link[0])] == ["value"] and not is_link(self[Input(link[0], "value")]):
            return Input(link[0], "value")
        feeding = ", ".join(self.column(own) for own in self.inputs(link[0]) if not is_link(self[own]))
        raise ErasureError(
            f"{self.column(one)} is computed by {self.title(link[0])}. Name the column after the input to set"
            + (f": one of {feeding}." if feeding else ", further up the graph.")
        )

    def encoders(self) -> Iterator[str]:
        """Upstream from each sampler's positive side."""
        ahead, seen = [(node, 0) for node in self.samplers()], set()
        while ahead:
            node, slot = place = ahead.pop()
            inputs = self.nodes[node]["inputs"]
            if place in seen or self.nodes[node]["class_type"] == "ConditioningZeroOut":
                continue
            seen.add(place)
            if "clip" in inputs and any(map(_TEXTS.fullmatch, inputs)):
                yield node
                continue
            # ControlNet and inpainting nodes take both sides, and give the negative as their second output.
            names = ["negative"] if slot == 1 and "negative" in inputs else filter(_CARRIES_PROMPT.fullmatch, inputs)
            ahead += [tuple(inputs[name]) for name in names if is_link(inputs[name])]

    def _one_value(self, column: str, groups: Sequence[Sequence[Input]]) -> list[Input]:
        """Several nodes, such as a before and an after, count as one if they now hold the same."""
        groups = [[*map(self._source, group)] for group in groups]
        if not groups:
            raise ErasureError(
                f"No sampler in the workflow leads to a {column}. Name that column after an input: 'Node title.input'."
            )
        if len({frozenset(str(self[one]) for one in group) for group in groups}) > 1:
            columns = " or ".join(sorted(repr(self.column(group[0])) for group in groups))
            raise ErasureError(f"The workflow has more than one {column}. Name that column {columns}.")
        return sorted({one for group in groups for one in group})

    def _prompts(self) -> list[Input]:
        texts = [[one for one in self.inputs(node) if _TEXTS.fullmatch(one.name)] for node in self.encoders()]
        return self._one_value(PROMPT, texts)

    def _seeds(self) -> list[Input]:
        seeds = []
        for sampler in self.samplers():
            inputs = self.nodes[sampler]["inputs"]
            if inputs.get("add_noise") not in (False, "disable"):
                node = inputs["noise"][0] if is_link(inputs.get("noise")) else sampler
                seeds += [[one] for one in self.inputs(node) if one.name in (SEED, "noise_seed")]
        return self._one_value(SEED, seeds)

    def by_column(self) -> dict[str, list[Input]]:
        """The inputs under each heading that names them: by their node's title, and by its number."""
        named = defaultdict(list)
        for one in self.inputs():
            for node in (self.title(one.node), f"#{one.node}"):
                named[tables.heading(f"{node}.{one.name}")].append(one)
        return named

    def targets(self, column: str) -> list[Input]:
        """The inputs that a column sets. None, for a column of the user's own, such as notes."""
        if column in (PROMPT, SEED):
            return self._prompts() if column == PROMPT else self._seeds()
        if len(found := self.by_column().get(column, [])) == 1:
            return [self._source(found[0])]
        widgets = [one for one in self.inputs() if not is_link(self[one])]
        meant = found or [one for one in widgets if one.name.casefold() == column.rpartition(".")[2]]
        if meant or re.search(r"\.\w|prompt|seed|negative|positive", column):
            choices = ", ".join(repr(self.column(one)) for one in meant or widgets)
            raise ErasureError(
                f"The column {column!r} names {'several inputs' if found else 'no input'} of the workflow. Call it "
                f"'prompt', 'seed' or one of {choices}; or, if it is only a note, something unlike those."
            )
        return []
