"""Turning a CSV file, a text file or a workbook into lines of cells, and writing a CSV file."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..reporting.errors import ErasureError
from . import workbooks
from .disk import replacing
from .text_files import CODE_FENCE, read_text

SUFFIXES = (".csv", ".tsv", ".txt", *workbooks.SUFFIXES)
HEADER_SEARCH = 100
"""A table's first header is looked for in this many lines."""

_SEPARATORS = ",;\t|"
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_NO_CONTENT = re.compile(rf"\s*({CODE_FENCE}\w*|sep=.|\|[-:| ]*-[-:| ]*\|)\s*")
"""A chat program's fence, Excel's note on the separator, and the rule under a Markdown table's header."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Line(NamedTuple):
    number: int
    """Counted from 1. A row of a CSV file that spans several lines has the number of its first."""
    cells: list[str]


class Sheet(NamedTuple):
    """One worksheet of a workbook, or the whole of a text file."""

    lines: Iterable[Line]
    name: str = ""
    hidden: bool = False
    separator: str = ""
    """What parts the cells in a text file."""


def _separator(text: str, count_headings: Callable[[Sequence[str]], int], prose: bool) -> str:
    """Return the separator that brings out the most known headings in one line. Of equal lines, the first decides."""
    best_separator, most_known, columns = ",", 0, 1
    for line in islice(io.StringIO(text, newline=None), HEADER_SEARCH):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            known = count_headings(cells)
            if known > most_known:
                best_separator, most_known, columns = separator, known, len(cells)
    if prose and columns == 1:
        return "\t"
    return best_separator


def _csv_lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if not _NO_CONTENT.fullmatch(separator.join(cells)):
                yield Line(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise ErasureError(
            f"{path.name}, line {number} cannot be read ({error}). Check its quotation marks."
        ) from error


def read_sheets(
    path: Path, max_bytes: int, count_headings: Callable[[Sequence[str]], int], prose: bool = False
) -> list[Sheet]:
    """Read a table's file.

    `count_headings` says how many of a line's cells are known headings, which tells the separator. With `prose`, a
    file of one column may have commas and semicolons in cells that are not quoted.
    """
    if path.suffix.lower() in _OTHER_SPREADSHEETS:
        raise ErasureError(f"{path.name} is in a format that is not read. Save it as .xlsx or .csv.")
    if path.suffix.lower() not in workbooks.SUFFIXES:
        text = read_text(path, max_bytes)
        separator = _separator(text, count_headings, prose)
        return [Sheet(_csv_lines(path, text, separator), separator=separator)]
    sheets = []
    for name, hidden, rows in workbooks.read_workbook(path, max_bytes):
        lines = [Line(number, [cell.strip() for cell in row]) for number, row in enumerate(rows, 1)]
        if any(any(line.cells) for line in lines):
            sheets.append(Sheet(lines, name, hidden))
    return sheets


def text_lines(path: Path, max_bytes: int) -> Iterator[tuple[int, str]]:
    """Yield each line of a text file that is not empty, stripped, with its number."""
    for number, line in enumerate(io.StringIO(read_text(path, max_bytes), newline=None), 1):
        text = line.strip()
        if text and not text.startswith(CODE_FENCE):
            yield number, text


def _as_plain_text(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def write_csv(path: Path, lines: Iterable[Iterable[object]]) -> None:
    """Write a CSV file in which a spreadsheet takes no text for a formula."""
    with replacing(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "replace"))
        writer.writerows(map(_as_plain_text, line) for line in lines)
