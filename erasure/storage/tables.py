"""Text files and tables, as people and spreadsheets save them."""

import codecs
import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ..reporting.errors import ErasureError
from .disk import replacing

FENCE = "```"
"""Around text that was copied from a chat."""
_SEPARATORS = ",;\t"
_TITLE_LINES = 30
_FORMULA = ("=", "+", "-", "@", "\t", "\r")

Row = tuple[int, dict[str, Any]]
"""The line on which a row ends, and its cells by their headings."""


@contextmanager
def opened(path: Path, most_bytes: int) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > most_bytes:
            raise ErasureError(f"{path.name} is larger than the limit of {most_bytes >> 20} MB. Split it.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise ErasureError(f"{path.name} is not UTF-8 text. Save it as UTF-8: in Excel, as 'CSV UTF-8'.") from error
    except (OSError, csv.Error) as error:
        raise ErasureError(f"{path.name} cannot be read ({error}). Check the file and its quotation marks.") from error


def heading(cell: str) -> str:
    return " ".join(cell.split()).casefold()


class Header(NamedTuple):
    above: int
    """The number of lines before it."""
    separator: str
    columns: int
    known: list[str]


def header(file: TextIO, is_column: Callable[[str], bool]) -> Header | None:
    """The line and the separator that give the most known columns. A title may stand above."""
    candidates = [
        Header(number, separator, len(cells), known)
        for number, line in enumerate(islice(file, _TITLE_LINES))
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if (known := [*filter(is_column, map(heading, cells))])
    ]
    return max(candidates, key=lambda one: (len(one.known), -one.above, one.columns), default=None)


def rows(
    path: Path, most_bytes: int, is_column: Callable[[str], bool], example: str, prose: bool = False
) -> Iterator[Row]:
    """The rows that are not empty. `example` names a column, for the message when there is no header.

    With `prose`, a table of one column may have commas and semicolons in cells that are not quoted.
    """
    with opened(path, most_bytes) as file:
        if not (found := header(file, is_column)):
            raise ErasureError(
                f"{path.name} has no header row. Put one on top that names the columns, such as {example}."
            )
        above, separator, columns, _ = found
        file.seek(0)
        separator = "\t" if prose and columns == 1 else separator
        reader = csv.reader(islice(file, above, None), delimiter=separator, skipinitialspace=True, strict=True)
        headings = [heading(cell) for cell in next(reader)]
        if twice := [name for name in headings if name and headings.count(name) > 1]:
            raise ErasureError(f"{path.name} has two columns called {twice[0]!r}. Rename or remove one.")
        for raw in reader:
            line, cells = above + reader.line_num, dict.fromkeys(filter(None, headings), "")
            for index, (name, cell) in enumerate(zip_longest(headings, map(str.strip, raw), fillvalue="")):
                if name:
                    cells[name] = cell
                elif cell and (index or not cell.isdigit()):  # pandas writes its row numbers under no heading
                    raise ErasureError(
                        f"{path.name}, line {line}: {cell[:60]!r} is under no heading. Name its column, or put "
                        f"quotation marks around a cell that holds {separator!r}."
                    )
            if any(cells.values()) and raw != [FENCE] and any(heading(cell) != name for name, cell in cells.items()):
                yield line, cells


def write(path: Path, lines: Iterable[Iterable[object]]) -> None:
    """A CSV file in which a spreadsheet takes no text for a formula."""
    with replacing(path) as file:
        csv.writer(codecs.getwriter("utf-8-sig")(file, "replace")).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell for cell in line]
            for line in lines
        )
