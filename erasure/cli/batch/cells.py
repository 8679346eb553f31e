"""Turning a table's cell into the type of value that an input takes."""

import math
import re
from contextlib import suppress
from typing import Any

from ...storage.tables import require_computed

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})([.,]00?)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def _number(text: str, whole: bool) -> int | float:
    if found := _WHOLE_NUMBER.fullmatch(text):
        return int(found[1])
    if whole:  # such as 1.23457E+18, which a spreadsheet has rounded
        raise ValueError("is not a whole number in plain digits")
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError("could have a decimal mark or a thousands mark; write it with more or fewer digits")
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        if math.isfinite(number):
            return number
    raise ValueError("is not a number")


def typed_like(cell: Any, present: Any, whole: bool) -> Any:
    """Return a cell as the type of `present`, the workflow's own value. The host would take "false" for true.

    With `whole`, a number must have no fraction. ValueError says what is wrong with the cell.
    """
    require_computed(cell)
    if isinstance(cell, list | dict):
        raise ValueError("is not a single value")
    if isinstance(present, bool):
        text = str(cell).strip().casefold()
        if text not in _TRUTHS:
            raise ValueError("is neither true nor false")
        return _TRUTHS[text]
    if not isinstance(present, int | float):
        return str(cell).replace("\xa0", " ")  # pasted text has no-break spaces, which encoders take for other tokens
    if isinstance(cell, float) and math.isfinite(cell) and not whole:
        return cell
    return _number(str(cell).strip(), whole)
