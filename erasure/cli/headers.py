"""The HTTP headers that a user gives for the servers. They may be secrets, so no message quotes them."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..reporting.errors import ErasureError
from ..storage.text_files import read_text

VARIABLE = "ERASURE_HEADERS"
"""The environment variable that holds headers, one a line."""

_HEADER = re.compile(r"([A-Za-z0-9_-]+):[ \t]*([!-~][ -~]*)")
_MAX_BYTES = 1 << 20


def read_headers(arguments: Iterable[str]) -> dict[str, str]:
    """Return the headers in the arguments. Each is lines of "Name: value", or "@" and the path of a file of those."""
    headers = {}
    for argument in arguments:
        text = read_text(Path(argument[1:]), _MAX_BYTES) if argument.startswith("@") else argument
        for line in filter(None, map(str.strip, text.splitlines())):
            found = _HEADER.fullmatch(line)
            if not found:
                raise ErasureError(f"A header in --header or {VARIABLE} is not of the form 'Name: value', in ASCII.")
            headers[found[1]] = found[2]
    return headers
