"""Which inputs of a workflow each column of a table sets."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from ...reporting.errors import ErasureError
from ...storage.tables import Row
from ..graph import is_link
from .prompt_text import PromptFinder
from .workflow import Input, Workflow

PROMPT, SEED = "prompt", "seed"

_MEANT_FOR_AN_INPUT = re.compile(r"\.\w|prompt|seed|negative|positive")
_NOTES = re.compile(r"\b(notes?|comments?|remarks?|id|name|file|filename|date|status|author|owner)\b")
_SAME_HEADING = 0.75
"""The similarity from which a heading is taken for a misspelling of "prompt" or "seed"."""


def _widget(workflow: Workflow, one: Input) -> Input:
    """Return the widget that holds an input's value: its own, or that of a primitive node."""
    found = workflow.behind_primitives(one)
    if not is_link(workflow[found]):
        return found
    source = workflow[found][0]
    feeding = ", ".join(map(workflow.column, workflow.widgets(source)))
    raise ErasureError(
        f"{workflow.column(one)} is computed by {workflow.title(source)}. Name the column after the input to set"
        + (f": one of {feeding}." if feeding else ", further up the graph.")
    )


def _as_one_value(workflow: Workflow, column: str, groups: Sequence[Sequence[Input]]) -> list[Input]:
    """Join the widgets of several nodes, such as a before and an after. They must now hold the same."""
    if not groups:
        raise ErasureError(
            f"No sampler in the workflow leads to a {column}. Name that column after an input: 'Node title.input'."
        )
    if len({frozenset(str(workflow[one]) for one in group) for group in groups}) > 1:
        columns = " or ".join(sorted(repr(workflow.column(group[0])) for group in groups))
        raise ErasureError(f"The workflow has more than one {column}. Name that column {columns}.")
    return sorted({one for group in groups for one in group})


def _prompt_inputs(workflow: Workflow, finder: PromptFinder) -> list[Input]:
    groups = [[finder.typed_into(one) for one in texts] for texts in finder.encoder_texts()]
    return _as_one_value(workflow, PROMPT, groups)


def _seed_inputs(workflow: Workflow) -> list[Input]:
    groups = []
    for sampler in workflow.samplers():
        inputs = workflow.nodes[sampler]["inputs"]
        if inputs.get("add_noise") not in (False, "disable"):
            node = inputs["noise"][0] if is_link(inputs.get("noise")) else sampler
            groups += [[_widget(workflow, one)] for one in workflow.inputs(node) if one.name in (SEED, "noise_seed")]
    return _as_one_value(workflow, SEED, groups)


def inputs_of_column(workflow: Workflow, column: str) -> list[Input]:
    """Return the inputs that a column sets. A column of the user's own, such as notes, sets none."""
    if column == PROMPT:
        return _prompt_inputs(workflow, PromptFinder(workflow))
    if column == SEED:
        return _seed_inputs(workflow)
    named = workflow.inputs_by_column().get(column, [])
    if len(named) == 1:
        return [_widget(workflow, named[0])]
    widgets = workflow.widgets()
    meant = named or [one for one in widgets if one.name.casefold() == column.rpartition(".")[2]]
    if meant or _MEANT_FOR_AN_INPUT.search(column):
        choices = ", ".join(repr(workflow.column(one)) for one in meant or widgets)
        raise ErasureError(
            f"The column {column!r} names {'several inputs' if named else 'no input'} of the workflow. Call it "
            f"'prompt', 'seed' or one of {choices}; or, if it is only a note, something unlike those."
        )
    return []


class Columns:
    """A table's columns, matched with a workflow. Everything that is wrong with them is raised at once."""

    def __init__(self, workflow: Workflow, rows: Sequence[Row]) -> None:
        self._workflow = workflow
        self.inputs: dict[str, list[Input]] = {}
        """The inputs that each column sets, in the columns' alphabetical order."""
        self.unused: list[str] = []
        errors = []
        for column in sorted({column for row in rows for column in row.cells}):
            try:
                if inputs := inputs_of_column(workflow, column):
                    self.inputs[column] = inputs
                else:
                    self.unused.append(column)
            except ErasureError as error:
                errors.append(str(error))
        errors += self._overlooked(rows) + self._clashes()
        if not errors and not self.inputs:
            errors.append("No column sets anything. Call one 'prompt', 'seed' or 'Node title.input'.")
        if errors:
            raise ErasureError("\n".join(errors))

    def _set_inputs(self) -> list[Input]:
        return [one for inputs in self.inputs.values() for one in inputs]

    def _prompt_is_fixed(self) -> bool:
        """Return whether the workflow has a prompt, and no column changes any text that reaches it."""
        finder = PromptFinder(self._workflow)
        texts = {widget for texts in finder.encoder_texts() for one in texts for widget in finder.candidates(one)}
        return bool(texts) and texts.isdisjoint(self._set_inputs())

    def _overlooked(self, rows: Sequence[Row]) -> list[str]:
        """Return an error for each unused column that could be the prompt or the seed."""
        errors = []
        missing = [column for column in (PROMPT, SEED) if column not in self.inputs]
        for column in self.unused:
            meant = get_close_matches(column, missing, 1, _SAME_HEADING)
            holds_text = any(re.search(r"[^\W\d]", str(row.cells.get(column) or "")) for row in rows)
            if holds_text and not _NOTES.search(column) and self._prompt_is_fixed():
                meant = [PROMPT]
            if meant:
                errors.append(
                    f"The column {column!r} sets nothing, so every row would have the workflow's own {meant[0]}. Call "
                    f"it {meant[0]!r}, or if it is only a note, 'notes'."
                )
        return errors

    def _clashes(self) -> list[str]:
        workflow, counts = self._workflow, Counter(self._set_inputs())
        errors = [f"Two columns set {workflow.column(one)}. Remove one." for one, count in counts.items() if count > 1]
        if PROMPT in self.inputs:
            finder = PromptFinder(workflow)
            _prompt_inputs(workflow, finder)
            for switch in sorted(finder.deciding_switches.intersection(counts)):
                errors.append(
                    f"{workflow.column(switch)} chooses between two texts, so 'prompt' cannot stand beside it. Name "
                    "that column after the input to set: 'Node title.input'."
                )
        return errors
