"""Text files and tables, as people and spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from .errors import ErasureError

_SEPARATORS = ",;\t"
_TITLE_LINES = 30

Row = tuple[int, dict[str, str]]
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


def _header(file: TextIO, is_column: Callable[[str], bool]) -> tuple[int, str] | None:
    """The line and the separator that give the most known columns. A title may stand above."""
    candidates = [
        (sum(is_column(heading(cell)) for cell in cells), -number, len(cells), -_SEPARATORS.index(separator), separator)
        for number, line in enumerate(islice(file, _TITLE_LINES))
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    known, number, _, _, separator = max(candidates, default=(0, 0, 0, 0, ""))
    return (-number, separator) if known else None


def rows(path: Path, most_bytes: int, is_column: Callable[[str], bool], example: str) -> Iterator[Row]:
    """The rows that are not empty. `example` names a column, for the message when there is no header."""
    with opened(path, most_bytes) as file:
        if not (found := _header(file, is_column)):
            raise ErasureError(
                f"{path.name} has no header row. Put one on top that names the columns, such as {example}."
            )
        above, separator = found
        file.seek(0)
        reader = csv.reader(islice(file, above, None), delimiter=separator, skipinitialspace=True, strict=True)
        headings = [heading(cell) for cell in next(reader)]
        if twice := [name for name in headings if name and headings.count(name) > 1]:
            raise ErasureError(f"{path.name} has two columns called {twice[0]!r}. Rename or remove one.")
        for cells in reader:
            line, cells = above + reader.line_num, [cell.strip() for cell in cells]  # noqa: PLW2901
            if stray := [cell for index, cell in enumerate(cells) if cell and not "".join(headings[index : index + 1])]:
                raise ErasureError(
                    f"{path.name}, line {line}: {stray[0][:60]!r} is under no heading. Name its column, or put "
                    f"quotation marks around a cell that holds {separator!r}."
                )
            if any(cells) and [*map(heading, cells)] != headings:
                yield (
                    line,
                    {name: cell for name, cell in zip(headings, cells + [""] * len(headings), strict=False) if name},
                )
