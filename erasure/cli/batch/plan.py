"""The jobs of a batch, one for each row of its table."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...reporting.errors import ErasureError
from ...storage.digests import json_digest
from ...storage.tables import Row
from .cells import typed_like
from .columns import PROMPT, SEED, Columns, inputs_of_column
from .workflow import Input, Workflow


class Job(NamedTuple):
    row: int
    """Counted from 1, without the header and empty rows."""
    key: str
    """It depends on the row's values and not on its place, so that a table may be edited between runs."""
    values: tuple[Any, ...]
    """One for each of the plan's columns."""
    fault: str = ""
    """Why the row cannot be run."""


class Plan:
    def __init__(self, workflow: Workflow, rows: Sequence[Row]) -> None:
        columns = Columns(workflow, rows)
        self.workflow, self.columns, self.unused_columns = workflow, columns.inputs, columns.unused
        self.digest = self._digest()
        self._defaults = {column: workflow[inputs[0]] for column, inputs in self.columns.items()}
        self._prompt_and_seed = {PROMPT: "", SEED: ""}
        for column in (PROMPT, SEED):
            with suppress(ErasureError):
                self._prompt_and_seed[column] = workflow[inputs_of_column(workflow, column)[0]]
        self.jobs: list[Job] = []
        equal_rows: Counter[str] = Counter()
        for number, row in enumerate(rows, 1):
            values, fault = self._values(row)
            digest = json_digest(values)
            equal_rows[digest] += 1
            self.jobs.append(Job(number, f"{digest}-{equal_rows[digest]}", values, fault))

    def _digest(self) -> str:
        """Return a digest of the workflow without what changes no image: titles, and values that columns replace."""
        blanked = self.workflow.changed(self._inputs(list(self.columns)))
        return json_digest({key: (node["class_type"], node["inputs"]) for key, node in blanked.nodes.items()})

    def _values(self, row: Row) -> tuple[tuple[Any, ...], str]:
        """Return a row's values and faults. A blank cell keeps the workflow's value, but a blank prompt is a slip."""
        values, faults = [], []
        for column, default in self._defaults.items():
            cell = row.cells.get(column)
            if cell in (None, "") and column == PROMPT:
                cell = ""
                faults.append("the prompt is empty.")
            elif cell in (None, ""):
                cell = default
            try:
                values.append(typed_like(cell, default, whole=column.endswith(SEED)))
            except ValueError as error:
                values.append(str(cell))
                faults.append(f"{str(cell)[:60]!r}, under {column}, {error}.")
        fault = f"{row.place[:1].upper()}{row.place[1:]}: {' '.join(faults)}" if faults else ""
        return tuple(values), fault

    def _inputs(self, values: Sequence[Any]) -> dict[Input, Any]:
        return {one: value for inputs, value in zip(self.columns.values(), values, strict=True) for one in inputs}

    def graph(self, job: Job) -> Workflow:
        """Return the workflow with a row's values in it."""
        return self.workflow.changed(self._inputs(job.values))

    def cells(self, job: Job) -> dict[str, Any]:
        """Return a row's values by column, with the prompt and the seed also where no column sets them."""
        return self._prompt_and_seed | dict(zip(self.columns, job.values, strict=True))
