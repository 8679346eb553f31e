"""Reading the cells of an Excel workbook as text."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..reporting.errors import ErasureError
from .text_files import read_bytes

SUFFIXES = (".xlsx", ".xlsm")

_EXACT_DIGITS = 15
"""Excel rounds a number to this many digits."""
_UNPACKED_FACTOR = 8
"""A workbook is a zip archive of XML, which may unpack to this many times the limit on the file's size."""


class Worksheet(NamedTuple):
    name: str
    hidden: bool
    rows: list[list[str]]


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and abs(value) >= 10**_EXACT_DIGITS:
        return f"{value:E}"  # as Excel shows it, so that nobody takes the rounded digits for the typed ones
    return str(value)


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state a sheet's size wrongly, and rows past it would be lost
    return sheet.iter_rows()


def _read_sheet(path: Path, sheet: Any, results: Any) -> Worksheet:
    """Read one sheet. `results` is the same sheet, with each formula's stored result in place of the formula."""
    rows, has_formulas = [], False
    for row in _rows(sheet):
        rows.append([_as_text(cell.value) for cell in row])
        has_formulas = has_formulas or any(cell.data_type == "f" for cell in row)
    if has_formulas:
        for texts, row in zip(rows, _rows(results), strict=True):
            for index, cell in enumerate(row):
                if cell.value is None and texts[index] and cell.data_type != "str":
                    raise ErasureError(
                        f"{path.name}: the cell {cell.coordinate} of the sheet {sheet.title!r} is a formula without "
                        "a stored result. Open the workbook in a spreadsheet program, and save it."
                    )
                texts[index] = _as_text(cell.value)
    return Worksheet(sheet.title, sheet.sheet_state != "visible", rows)


def read_workbook(path: Path, max_bytes: int) -> list[Worksheet]:
    """Return every sheet of a workbook. A cell with a formula gives its result."""
    from openpyxl import load_workbook

    data = read_bytes(path, max_bytes)
    try:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > _UNPACKED_FACTOR * max_bytes:
            raise ErasureError(f"{path.name} unpacks to more than {_UNPACKED_FACTOR * max_bytes >> 20} MB. Split it.")
        with warnings.catch_warnings(action="ignore"):  # they are about styles and extensions, which are not read
            formulas = load_workbook(io.BytesIO(data), read_only=True)
            results = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return [_read_sheet(path, sheet, results[sheet.title]) for sheet in formulas.worksheets]
    except ErasureError:
        raise
    except Exception as error:  # openpyxl has no one kind of error for a damaged file
        raise ErasureError(
            f"{path.name} cannot be read as a workbook ({error}). Save it as .xlsx, without a password."
        ) from error
