"""The files that users write for training: a table of concepts, and a list of words to keep."""

import re
from difflib import get_close_matches
from pathlib import Path

from ..reporting.errors import ErasureError
from ..storage import tables
from .concept import MAX_PHRASE, Concept, tidy

MAX_CONCEPTS = 20_000
MAX_KEEP = 50_000
_MAX_BYTES = 64 << 20

_COLUMNS = {name: name for name in ("name", "kind", "replacement", "aliases", "keep", "scenes")}
_COLUMNS |= {
    "concept": "name",
    "names": "name",
    "type": "kind",
    "alias": "aliases",
    "synonyms": "aliases",
    "scene": "scenes",
}
_BETWEEN = {"aliases": "[|;]", "keep": "[|;]", "scenes": "[|]"}


def _fields(cells: dict[str, str]) -> dict[str, str]:
    """Other columns, such as notes, are the user's own. One that is nearly ours would silently drop what it lists."""
    fields: dict[str, str] = {}
    for name, cell in cells.items():
        if column := _COLUMNS.get(name):
            if column in fields:
                raise ErasureError(f"two columns give the {column}. Remove one.")
            fields[column] = re.sub(_BETWEEN[column], "\n", cell) if column in _BETWEEN else cell
        elif close := get_close_matches(name, _COLUMNS, 1, 0.8):
            raise ErasureError(
                f"the column {name!r} is unknown. Call it {_COLUMNS[close[0]]!r}, or something unlike that."
            )
    return fields


def read_concepts(path: Path, kind: str = "") -> list[Concept]:
    """`kind` serves the rows that give none."""
    concepts: list[Concept] = []
    lines: dict[str, int] = {}
    for line, cells in tables.rows(path, _MAX_BYTES, _COLUMNS.__contains__, "name and kind"):
        try:
            fields = {"name": ""} | _fields(cells)
            if not (own := fields.get("kind") or kind):
                raise ErasureError("it has no kind. Fill in a column 'kind', or choose one on the node.")
            concepts.append(concept := Concept.typed(**fields | {"kind": own}))
            if (first := lines.setdefault(concept.name.casefold(), line)) != line:
                raise ErasureError(f"{concept.name!r} is on line {first} too. Remove one of them.")
        except ErasureError as error:
            raise ErasureError(f"{path.name}, line {line}: {error}") from error
        if len(concepts) > MAX_CONCEPTS:
            raise ErasureError(f"{path.name} has more than {MAX_CONCEPTS:,} concepts. Split it.")
    if not concepts:
        raise ErasureError(f"{path.name} has a header but no concept, so nothing would be erased.")
    return concepts


def read_keep(path: Path) -> tuple[str, ...]:
    """One word, name or sentence a line."""
    with tables.opened(path, _MAX_BYTES) as file:
        entries = tuple(dict.fromkeys(filter(None, map(tidy, file))))
    if not 0 < len(entries) <= MAX_KEEP or max(map(len, entries)) > MAX_PHRASE:
        raise ErasureError(f"{path.name} must have 1 to {MAX_KEEP:,} lines, of at most {MAX_PHRASE} characters each.")
    return entries
