"""Finding the widgets of a workflow into which the user types the prompt.

The text may reach the encoder through primitives, previews, switches, string nodes and a language model that rewrites
it, and be joined on its way with texts that are not the prompt, such as that model's instructions.
"""

import re
from collections.abc import Callable, Iterator

from ...reporting.errors import ErasureError
from ..graph import is_link
from .workflow import Input, Workflow

_ENCODER_TEXTS = re.compile(r"text(_[gl])?|clip_[gl]|(m?t5xx?l|llama|bert|qwen\w*)|(user_)?prompt")
_CARRIES_CONDITIONING = re.compile(r"guider|positive|cond(itioning)?(_?\w+)?|on_true|on_false")
_CARRIES_TEXT = re.compile(r"value|source|(user_)?prompt|text(_?\w)?|string(_?\w)?|replace|values\.\w+")
_SWITCH_INPUTS = {"switch", "on_false", "on_true"}
_OTHER_TEXT_TITLE = re.compile(r"system|instruction|template|prefix|suffix|style|trigger|negative", re.IGNORECASE)
_MAX_DEPTH = 100


def encoders(workflow: Workflow) -> Iterator[str]:
    """Yield the text encoding nodes that feed the positive side of a sampler."""
    ahead, seen = [(node, 0) for node in workflow.samplers()], set()
    while ahead:
        node, slot = ahead.pop()
        if (node, slot) in seen or workflow.class_of(node) == "ConditioningZeroOut":
            continue
        seen.add((node, slot))
        inputs = workflow.nodes[node]["inputs"]
        if "clip" in inputs and any(map(_ENCODER_TEXTS.fullmatch, inputs)):
            yield node
            continue
        # ControlNet and inpainting nodes take both sides, and give the negative as their second output.
        if slot == 1 and "negative" in inputs:
            names = ["negative"]
        else:
            names = [name for name in inputs if _CARRIES_CONDITIONING.fullmatch(name)]
        ahead += [tuple(inputs[name]) for name in names if is_link(inputs[name])]


class PromptFinder:
    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._known: dict[str, set[Input]] = {}
        self.deciding_switches: set[Input] = set()
        """The switches whose present position decided which text is the prompt."""

    def encoder_texts(self) -> list[list[Input]]:
        """Return the text inputs of each encoder on a positive side."""
        workflow = self._workflow
        return [
            [one for one in workflow.inputs(node) if _ENCODER_TEXTS.fullmatch(one.name)] for node in encoders(workflow)
        ]

    def candidates(self, one: Input, depth: int = 0) -> set[Input]:
        """Return the widgets whose text reaches an input."""
        value = self._workflow[one]
        if not is_link(value):
            return {one} if isinstance(value, str) else set()
        if depth > _MAX_DEPTH:
            raise ErasureError(f"The links that lead to {self._workflow.column(one)} go round in a circle.")
        if value[0] not in self._known:
            self._known[value[0]] = self._feeding(value[0], depth + 1)
        return self._known[value[0]]

    def _feeding(self, node: str, depth: int) -> set[Input]:
        workflow = self._workflow
        if not _SWITCH_INPUTS.issubset(workflow.nodes[node]["inputs"]):
            texts = (one for one in workflow.inputs(node) if _CARRIES_TEXT.fullmatch(one.name))
            return set().union(*(self.candidates(one, depth) for one in texts))
        when_off, when_on = (self.candidates(Input(node, name), depth) for name in ("on_false", "on_true"))
        if when_off & when_on:  # a switch for a prompt enhancer gets the user's text on both of its sides
            return when_off & when_on
        switch = workflow.behind_primitives(Input(node, "switch"))
        if is_link(workflow[switch]):
            return when_off | when_on
        self.deciding_switches.add(switch)
        return when_on if workflow[switch] else when_off

    def typed_into(self, one: Input) -> Input:
        """Return the one widget that holds the user's prompt for an encoder's input."""
        workflow = self._workflow
        if not is_link(workflow[one]):
            return one
        preferences: list[Callable[[Input], object]] = [
            lambda widget: not _OTHER_TEXT_TITLE.search(workflow.title(widget.node)),
            lambda widget: widget.name == "value",  # a text with a node of its own, over one that is joined to it
            lambda widget: "prompt" in workflow.title(widget.node).casefold(),
        ]
        found = sorted(self.candidates(one))
        for preferred in preferences:
            found = [widget for widget in found if preferred(widget)] or found
        if len(found) == 1:
            return found[0]
        source = workflow[one][0]
        choices = ", ".join(repr(workflow.column(widget)) for widget in found or workflow.widgets(source))
        raise ErasureError(
            f"{workflow.column(one)} is computed by {workflow.title(source)}, so it is unclear which text is the "
            f"prompt. Name the column after the input to set{f': one of {choices}' if choices else ''}."
        )
