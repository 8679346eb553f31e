"""Reading the rows of a batch: a table, JSON Lines, or a text file of prompts."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ...reporting.errors import ErasureError
from ...storage import sheets, tables
from ...storage.tables import Row, Table, TableKind, normal_heading
from ...storage.text_files import parse_json
from .columns import PROMPT, SEED
from .workflow import Workflow

MAX_ROWS = 2_000_000
_MAX_BYTES = 1 << 30
_JSON_LINES = (".jsonl", ".ndjson")
_SUM_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_SYNONYMS = {"prompts": PROMPT, "seeds": SEED, "evaluation_seed": SEED}


@lru_cache(maxsize=1024)
def _column(heading: str) -> str:
    normal = normal_heading(heading)
    return _SYNONYMS.get(normal, normal)


def _could_be_row(cells: Mapping[str, str]) -> bool:
    seeds = (cell for heading, cell in cells.items() if _column(heading) == SEED)
    return all(re.fullmatch(r"[\d.,E+-]*", seed) for seed in seeds)


def _table_kind(workflow: Workflow) -> TableKind:
    known = {PROMPT, SEED, *_SYNONYMS, *workflow.inputs_by_column()}

    def count_headings(cells: Sequence[str]) -> int:
        return len(known.intersection(map(normal_heading, cells)))

    return TableKind(_MAX_BYTES, MAX_ROWS, count_headings, _could_be_row, "prompt and seed", prose=True)


def _without_empty_mark(cell: object) -> object:
    if isinstance(cell, str) and (cell.isspace() or tables.is_empty_mark(cell.strip())):
        return ""
    return cell


def _read_json_lines(path: Path) -> Table:
    table = Table(path)
    for number, line in sheets.text_lines(path, _MAX_BYTES):
        try:
            cells = parse_json(line)
            if not isinstance(cells, dict):
                raise ValueError("it is another kind of value")
            table.rows.append(Row(f"line {number}", {key: _without_empty_mark(cell) for key, cell in cells.items()}))
        except ValueError as error:
            table.errors.append(f'line {number} is not one JSON object, such as {{"prompt": ""}} ({error}).')
        tables.require_at_most(MAX_ROWS, table)
    return table


def _read_prompt_list(path: Path) -> Table:
    table = Table(path)
    for number, line in sheets.text_lines(path, _MAX_BYTES):
        table.rows.append(Row(f"line {number}", {PROMPT: _without_empty_mark(line)}))
        tables.require_at_most(MAX_ROWS, table)
    return table


def _has_header(path: Path, kind: TableKind) -> bool:
    """Return whether a .txt file is a table, as Excel saves one. A prompt such as "seeds, sown" is no header."""
    for index, (_, line) in enumerate(islice(sheets.text_lines(path, _MAX_BYTES), sheets.HEADER_SEARCH)):
        if _column(line) == PROMPT or (index == 0 and kind.count_headings([line])):
            return True
        known = kind.count_headings([cell.strip('" ') for cell in re.split(r"[,;\t|]", line)])
        if known > 1 or (known and "\t" in line):
            return True
    return False


def _read_any_format(path: Path, workflow: Workflow) -> Table:
    suffix, kind = path.suffix.lower(), _table_kind(workflow)
    if suffix in _JSON_LINES:
        return _read_json_lines(path)
    if suffix == ".txt" and not _has_header(path, kind):
        return _read_prompt_list(path)
    if suffix in sheets.SUFFIXES:
        return tables.read_table(path, kind)
    raise ErasureError(f"{path.name} must be a .csv, .tsv, .xlsx, .jsonl or .txt file. Save it as one of those.")


def read_rows(path: Path, workflow: Workflow) -> Table:
    """Read a batch's rows, with their headings as the columns' names. All of the file's errors are raised at once."""
    table = _read_any_format(path, workflow)
    for index, (place, cells) in enumerate(table.rows):
        table.rows[index] = Row(place, {_column(heading): cell for heading, cell in cells.items()})
        if len(table.rows[index].cells) < len(cells):
            table.errors.append(f"{place}: two of the columns {', '.join(map(repr, cells))} mean the same. Remove one.")
            break
    for place, cells in table.rows[-1:]:
        if len(cells) > 1 and _SUM_LABEL.fullmatch(str(cells.get(PROMPT))):
            table.errors.append(f"{place}: {cells[PROMPT]!r} looks like a spreadsheet's sum, and no prompt. Remove it.")
    table.raise_errors()
    if not table.rows:
        raise ErasureError(f"{path.name} has no rows.")
    return table
