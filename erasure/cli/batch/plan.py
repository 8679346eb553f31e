"""Rows as jobs. A job's key depends on what it draws and not on its place, so a table may be edited between runs."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...reporting.errors import ErasureError
from ...storage.digests import json_digest
from ...storage.tables import Row
from ..client import Graph
from .workflow import PROMPT, SEED, Input, Workflow

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Job(NamedTuple):
    row: int
    """Counted from 1, without the header and empty rows."""
    key: str
    values: tuple[Any, ...]
    """One for each of the plan's columns."""
    fault: str = ""
    """Why the row cannot be run."""


def _number(text: str, whole: bool) -> int | float:
    if re.fullmatch(r"[+-]?[0-9]{1,30}([.,]00?)?", text):
        return int(re.split("[.,]", text)[0])
    if whole:  # such as 1.23457E+18, which a spreadsheet has rounded
        raise ValueError("is not a whole number in plain digits")
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}", text):
        raise ValueError("could have a decimal mark or a thousands mark; write it with more or fewer digits")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise ValueError("is not a number")


def _typed(cell: Any, present: Any, whole: bool) -> Any:
    """A cell as the type that the workflow has in its place. The host would take the text "false" for true."""
    if isinstance(cell, list | dict):
        raise ValueError("is not a single value")
    if isinstance(present, bool):
        if (text := str(cell).casefold()) not in _TRUTHS:
            raise ValueError("is neither true nor false")
        return _TRUTHS[text]
    if not isinstance(present, int | float):
        return str(cell).replace("\xa0", " ")  # pasted text has no-break spaces, which encoders take for other tokens
    return cell if type(cell) is float and math.isfinite(cell) and not whole else _number(str(cell).strip(), whole)


class Plan:
    def __init__(self, workflow: Workflow, rows: Sequence[Row]) -> None:
        self.workflow = workflow
        found = {column: workflow.targets(column) for column in dict.fromkeys(key for _, row in rows for key in row)}
        self.ignored = [column for column, inputs in found.items() if not inputs]
        self.columns = {column: inputs for column, inputs in sorted(found.items()) if inputs}
        if not self.columns:
            raise ErasureError("No column sets anything. Call one 'prompt', 'seed' or 'Node title.input'.")
        for one, count in Counter(one for inputs in self.columns.values() for one in inputs).items():
            if count > 1:
                raise ErasureError(f"Two columns set {workflow.column(one)}. Remove one.")
        # Titles, and what the columns replace (such as a seed that the editor has randomised), change no image.
        blank = workflow.changed(self._inputs(sorted(self.columns))).nodes
        self.digest = json_digest({key: (node["class_type"], node["inputs"]) for key, node in blank.items()})
        self._present = {column: workflow[inputs[0]] for column, inputs in self.columns.items()}
        self._fixed = {}
        for column in (PROMPT, SEED):
            with suppress(ErasureError):
                self._fixed[column] = workflow[workflow.targets(column)[0]]
        seen: Counter[str] = Counter()
        self.jobs = []
        for number, (line, cells) in enumerate(rows, 1):
            values, fault = self._values(cells)
            seen[key := json_digest(values)] += 1
            self.jobs.append(Job(number, f"{key}-{seen[key]}", values, fault and f"Line {line}: {fault}"))

    def _values(self, cells: dict[str, Any]) -> tuple[tuple[Any, ...], str]:
        """A blank cell keeps the workflow's value. A blank prompt is taken for a slip."""
        values, fault = [], ""
        for column, present in self._present.items():
            if (cell := cells.get(column)) in (None, ""):
                cell, fault = ("", "the prompt is empty.") if column == PROMPT else (present, fault)
            try:
                values.append(_typed(cell, present, column.endswith(SEED)))
            except ValueError as error:
                values.append(str(cell))
                fault = f"{str(cell)[:60]!r}, under {column}, {error}."
        return tuple(values), fault

    def _inputs(self, values: Sequence[Any]) -> dict[Input, Any]:
        return {one: value for inputs, value in zip(self.columns.values(), values, strict=True) for one in inputs}

    def graph(self, job: Job) -> Graph:
        return self.workflow.changed(self._inputs(job.values))

    def cells(self, job: Job) -> dict[str, Any]:
        """With the prompt and the seed, also where no column sets them."""
        return {PROMPT: "", SEED: ""} | self._fixed | dict(zip(self.columns, job.values, strict=True))
