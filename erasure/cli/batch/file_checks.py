"""Checking that a fetched file is what its name says, and not a login page, an empty reply or half a file."""

import io
import json

from PIL import Image

_SIGNATURES = {
    ".mp4": (4, b"ftyp"),
    ".m4a": (4, b"ftyp"),
    ".mov": (4, b"ftyp"),
    ".webm": (0, b"\x1aE\xdf\xa3"),
    ".mkv": (0, b"\x1aE\xdf\xa3"),
    ".wav": (8, b"WAVE"),
    ".flac": (0, b"fLaC"),
    ".ogg": (0, b"OggS"),
    ".opus": (0, b"OggS"),
    ".glb": (0, b"glTF"),
    ".latent": (8, b"{"),
    ".safetensors": (8, b"{"),
}
"""For the formats that Pillow does not read: where their fixed first bytes stand, and what those are."""
_WEB_PAGE_STARTS = (b"<!doctype html", b"<html", b"<head", b"<body")


def _check_image(data: bytes, image_format: str) -> None:
    with Image.open(io.BytesIO(data), formats=[image_format]) as image:
        image.load()


def file_fault(suffix: str, data: bytes) -> str:
    """Return what is wrong with a file's content, as the end of a sentence, or nothing if it is sound."""
    if not data:
        return "is empty"
    if suffix not in (".html", ".htm") and data[:200].lstrip().lower().startswith(_WEB_PAGE_STARTS):
        return "is a web page, perhaps a gateway's login"
    offset, signature = _SIGNATURES.get(suffix, (0, b""))
    if not data.startswith(signature, offset):
        return f"is no {suffix} file"
    image_format = Image.registered_extensions().get(suffix)
    try:
        if image_format in Image.OPEN:
            _check_image(data, image_format)
        elif suffix == ".json":
            json.loads(data)
    except Image.DecompressionBombError:  # it is an image, and only too large to decode here
        return ""
    except (OSError, ValueError, SyntaxError):
        return f"does not open as a {suffix} file"
    return ""
