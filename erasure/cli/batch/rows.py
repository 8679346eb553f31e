"""The rows of a batch: CSV, TSV, JSON Lines, or a text file of prompts."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from ...reporting.errors import ErasureError
from ...storage import tables
from ...storage.tables import Row
from .workflow import PROMPT, SEED, Workflow

MAX_ROWS = 2_000_000
_MAX_BYTES = 1 << 30
_SYNONYMS = {"prompts": PROMPT, "seeds": SEED, "evaluation_seed": SEED}


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with tables.opened(path, _MAX_BYTES) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line and not line.startswith(tables.FENCE):
                yield number, line


def _json_lines(path: Path) -> Iterator[Row]:
    for number, line in _lines(path):
        try:
            cells = json.loads(line).items()
        except (ValueError, AttributeError, RecursionError) as error:
            raise ErasureError(
                f'{path.name}, line {number} is not one JSON object, such as {{"prompt": ""}}.'
            ) from error
        yield number, {tables.heading(column): cell for column, cell in cells}


def _is_table(path: Path, is_column: Callable[[str], bool]) -> bool:
    """Excel saves a tab-separated table as .txt. A prompt such as "seeds, sown" is no header."""
    with tables.opened(path, _MAX_BYTES) as file:
        if not (found := tables.header(file, is_column)):
            return False
    if found.columns == 1:
        return not found.above or _SYNONYMS.get(found.known[0], found.known[0]) == PROMPT
    return len(found.known) > 1 or found.separator == "\t"


def _in_any_format(path: Path, workflow: Workflow) -> Iterator[Row]:
    is_column = {PROMPT, SEED, *_SYNONYMS, *workflow.by_column()}.__contains__
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _json_lines(path)
        case ".txt" if not _is_table(path, is_column):
            return ((number, {PROMPT: line}) for number, line in _lines(path))
        case ".csv" | ".tsv" | ".txt":
            return tables.rows(path, _MAX_BYTES, is_column, "prompt and seed", prose=True)
    raise ErasureError(f"{path.name} must be a .csv, .tsv, .jsonl or .txt file. In Excel, save it as 'CSV UTF-8'.")


def read_rows(path: Path, workflow: Workflow) -> list[Row]:
    rows = []
    for number, cells in _in_any_format(path, workflow):
        rows.append((number, {_SYNONYMS.get(column, column): cell for column, cell in cells.items()}))
        if len(rows[-1][1]) < len(cells):
            raise ErasureError(f"{path.name} has two columns for the prompt or the seed. Remove one.")
        if len(rows) > MAX_ROWS:
            raise ErasureError(f"{path.name} has more than {MAX_ROWS:,} rows. Split it.")
    if not rows:
        raise ErasureError(f"{path.name} has no rows.")
    return rows
