"""Finding the headers and the rows of a table, as people lay them out.

A file may hold a title above its header, several tables pasted together, or several worksheets. Every line that is
not empty ends up as a row, as a header, in a note for the user, or in an error.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from ..reporting.errors import ErasureError
from .sheets import HEADER_SEARCH, Line, Sheet, read_sheets

_MAX_TITLE_LINES = 6
_MAX_ERRORS_SHOWN = 50
_EMPTY_MARKS = frozenset(("n/a", "n.a.", "#n/a", "null", "tbd", "?", "-", "--", "---", "\u2013", "\u2014"))
"""What people and programs write into a cell to say that it is empty."""
_FORMULA_ERRORS = frozenset(("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"))
_ABOUT_THE_TABLE = re.compile(r"read ?me|notes?|info(rmation)?|instructions?|about|cover|legend|help|summary", re.I)
"""The names of worksheets that explain a table and hold none of its rows."""


class Row(NamedTuple):
    place: str
    """Where the row is, for messages: "line 7", or "sheet 'Brands', line 7"."""
    cells: dict[str, Any]
    """The cells, by their headings as they are written."""


@dataclass(frozen=True)
class TableKind:
    """What the reader has to know about one kind of table."""

    max_bytes: int
    max_rows: int
    count_headings: Callable[[Sequence[str]], int]
    """Says how many of a line's cells are known headings. It gives 0 for a line that is no header."""
    could_be_row: Callable[[Mapping[str, str]], bool]
    """Says whether cells make sense under their headings. It tells a misplaced row from a title."""
    example_columns: str
    prose: bool = False
    """Whether a file of one column may have commas and semicolons in cells that are not quoted."""


@dataclass
class Table:
    path: Path
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences for the user about what was not read as a row."""
    errors: list[str] = field(default_factory=list)

    def raise_errors(self) -> None:
        """Raise one error that lists everything found so far, if anything was."""
        if not self.errors:
            return
        lines = [f"{self.path.name}, {error}" for error in self.errors[:_MAX_ERRORS_SHOWN]]
        if len(self.errors) > _MAX_ERRORS_SHOWN:
            lines.append(f"There are {len(self.errors) - _MAX_ERRORS_SHOWN:,} more errors.")
        raise ErasureError("\n".join(lines))


def normal_heading(cell: str) -> str:
    """Return a heading in lower case and with single spaces."""
    return " ".join(cell.split()).casefold()


def is_empty_mark(cell: str) -> bool:
    """Return whether a cell only says that it is empty, as "N/A" and "-" do."""
    return cell.casefold() in _EMPTY_MARKS


def _filled(line: Line) -> list[str]:
    return [cell for cell in line.cells if cell]


def _quoted(line: Line) -> str:
    return repr(", ".join(_filled(line))[:60])


def _is_sorted_around(header: Line, above: Line, below: Sequence[Line]) -> bool:
    """Return whether sorting by the column of the one cell in `above` would have put the header where it is."""
    column = above.cells.index(_filled(above)[0])
    if column >= len(header.cells):
        return False
    heading = header.cells[column].casefold()
    later = [line.cells[column].casefold() for line in below if any(line.cells[column : column + 1])]
    if above.cells[column].casefold() < heading:
        return all(cell > heading for cell in later)
    return all(cell < heading for cell in later)


class _SheetReader:
    """Adds the rows, notes and errors of one sheet to a table."""

    def __init__(self, table: Table, kind: TableKind, sheet: Sheet, prefix: str) -> None:
        self._table, self._kind, self._sheet, self._prefix = table, kind, sheet, prefix
        self._headings: list[str] = []

    def _place(self, line: Line) -> str:
        return f"{self._prefix}line {line.number}"

    def _first_header(self, top: Sequence[Line]) -> int | None:
        """Return the header's index. A title such as "Concepts" gives way to a header that follows it at once."""
        found, most_known = None, 0
        for index, line in enumerate(top):
            known = self._kind.count_headings(line.cells)
            if known > most_known:
                found, most_known = index, known
            elif found is not None and any(line.cells):
                break
        return found

    def _could_be_row(self, line: Line, header: Line, set_apart: bool, below: Sequence[Line]) -> bool:
        """Return whether a line above the header could be a row. `set_apart` says that an empty line follows it."""
        if line.cells[0].startswith("#"):
            return False
        if not self._kind.could_be_row(dict(zip(header.cells, line.cells, strict=False))):
            return False
        if len(_filled(line)) > 1:
            return True
        if set_apart:
            return False
        return len(_filled(header)) == 1 or _is_sorted_around(header, line, below)

    def _account_for_title(self, top: Sequence[Line], header_index: int) -> None:
        header, below = top[header_index], top[header_index + 1 :]
        above = [line for line in top[:header_index] if any(line.cells)]
        if not above:
            return
        set_apart = above[-1] != top[header_index - 1]
        rows = [line for line in above if self._could_be_row(line, header, set_apart, below)]
        if rows or len(above) > _MAX_TITLE_LINES:
            first = (rows or above)[0]
            self._table.errors.append(
                f"{self._place(first)}: {_quoted(first)} could be a row, but it stands above {_quoted(header)} on line "
                f"{header.number}, which looks like the header. Move the header to the top, or remove it if it is "
                "none. A title needs an empty line below it, or a # in front."
            )
            return
        for line in above:
            self._table.notes.append(f"Taken for a title: {self._place(line)}, {_quoted(line)}.")

    def _is_another_header(self, line: Line, after_gap: bool) -> bool:
        """Return whether a line starts a second table. One known word is not enough, since a row may hold one."""
        known = self._kind.count_headings(line.cells)
        if not known:
            return False
        filled = [normal_heading(cell) for cell in _filled(line)]
        if known > 1 and (after_gap or 2 * known > len(filled)):
            return True
        current = set(map(normal_heading, self._headings))
        return current.issuperset(filled) or (after_gap and filled[0] in current)

    def _start_table(self, header: Line) -> None:
        self._headings = header.cells
        seen = set()
        for heading in map(normal_heading, _filled(header)):
            if heading in seen:
                self._table.errors.append(f"{self._place(header)}: two columns are called {heading!r}. Remove one.")
            seen.add(heading)

    def _add_row(self, line: Line) -> None:
        place, cells = self._place(line), {}
        for index, (heading, cell) in enumerate(zip_longest(self._headings, line.cells, fillvalue="")):
            content = "" if is_empty_mark(cell) else cell
            if heading:
                cells[heading] = content
            elif content and not (index == 0 and content.isdigit()):  # pandas writes row numbers under no heading
                self._table.errors.append(f"{place}: {content[:60]!r} is under no heading. {self._overflow_remedy()}")
        if any(cells.values()):
            self._table.rows.append(Row(place, cells))

    def _overflow_remedy(self) -> str:
        if self._sheet.separator:
            return f"Name its column, or put quotation marks around a cell that holds {self._sheet.separator!r}."
        return "Name its column."

    def _report_missing_header(self) -> None:
        if self._prefix and (self._sheet.hidden or _ABOUT_THE_TABLE.fullmatch(self._sheet.name.strip())):
            self._table.notes.append(f"Not read: the sheet {self._sheet.name!r}, which has no header.")
            return
        remedy = f"Put one on top that names the columns, such as {self._kind.example_columns}."
        if self._prefix:
            remedy += " If the sheet holds no rows, call it 'Notes'."
        self._table.errors.append(f"{self._prefix}line 1: there is no header row. {remedy}")

    def read(self) -> None:
        lines: Iterator[Line] = iter(self._sheet.lines)
        top = list(islice(lines, HEADER_SEARCH))
        header_index = self._first_header(top)
        if header_index is None:
            self._report_missing_header()
            return
        self._account_for_title(top, header_index)
        self._start_table(top[header_index])
        after_gap = False
        for line in chain(top[header_index + 1 :], lines):
            if self._is_another_header(line, after_gap):
                self._table.notes.append(f"Taken for another header: {self._place(line)}, {_quoted(line)}.")
                self._start_table(line)
            else:
                self._add_row(line)
            after_gap = not any(line.cells)
            require_at_most(self._kind.max_rows, self._table)


def require_at_most(max_rows: int, table: Table) -> None:
    """Stop reading a table that has grown past its limit."""
    if len(table.rows) > max_rows:
        raise ErasureError(f"{table.path.name} has more than {max_rows:,} rows. Split it.")


def require_computed(cell: object) -> None:
    """Raise ValueError for a cell in which a spreadsheet's formula failed, such as "#REF!"."""
    if isinstance(cell, str) and cell in _FORMULA_ERRORS:
        raise ValueError("is a spreadsheet's error")


def read_table(path: Path, kind: TableKind) -> Table:
    """Read every row of a file. Errors are only collected, so that the caller can add its own before raising them."""
    table = Table(path)
    sheets = read_sheets(path, kind.max_bytes, kind.count_headings, kind.prose) or [Sheet([])]
    for sheet in sheets:
        prefix = f"sheet {sheet.name!r}, " if len(sheets) > 1 else ""
        _SheetReader(table, kind, sheet, prefix).read()
    return table
