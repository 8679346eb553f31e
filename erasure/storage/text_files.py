"""Reading the text files that users bring, whichever program saved them."""

import json
import re
from pathlib import Path
from typing import Any

from ..reporting.errors import ErasureError

CODE_FENCE = "```"
"""A chat program puts a line that starts with this above and below the text that people copy from it."""

_WINDOWS = "cp1252"
_ENCODINGS = ["utf_8", "utf_32", "utf_16", _WINDOWS]
"""The encodings that are read, most trusted first. A short list of names is too little to tell others apart by."""
_NOT_A_WESTERN_WORD = re.compile(r"[^\x00-\x7f\xa0]{4}|[ÂÃâ][^\x00-\x7f]")
"""What Cyrillic, Chinese or UTF-8 text looks like when it is read as Windows-1252."""


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the file's content. A file over the limit is refused without being read."""
    try:
        if path.stat().st_size > max_bytes:
            raise ErasureError(f"{path.name} is larger than the limit of {max_bytes >> 20} MB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise ErasureError(f"{path.name} cannot be read ({error.strerror}).") from error


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a file in UTF-8, Windows-1252 or UTF-16, which Excel calls "Unicode text"."""
    from charset_normalizer import from_bytes

    # Lists of names look chaotic to the library, so its threshold is lifted and the order of trust decides.
    matches = from_bytes(
        read_bytes(path, max_bytes), cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda one: _ENCODINGS.index(one.encoding), default=None)
    text = str(match)
    if match is None or "\0" in text or (match.encoding == _WINDOWS and _NOT_A_WESTERN_WORD.search(text)):
        raise ErasureError(
            f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8: in Excel, as 'CSV UTF-8'."
        )
    return text.lstrip("\ufeff")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice")
        found[key] = value
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)


def parse_json(text: str) -> Any:
    """Parse JSON, and raise ValueError if that fails. A repeated key is an error, since it would hide a value."""
    if text.lstrip().startswith(CODE_FENCE):
        text = text.strip().partition("\n")[2].removesuffix(CODE_FENCE)
    try:
        return _DECODER.decode(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
