"""A read-only route that tells a client whether a concept table, a Mapper or a LoRA has changed.

GET /erasure/digest?folder=mappers&name=flux/ answers {"sha256": "..."}, with null if there is no such file. The
arguments are a stranger's, so they are resolved exactly as a workflow's are: inside the host's own folders.
"""

import asyncio
import hashlib
from functools import lru_cache
from pathlib import Path

from aiohttp import web
from server import PromptServer

from ..reporting.errors import ErasureError
from ..storage.digests import text_digest
from . import folders

_FOLDERS = (folders.INPUT, folders.MAPPERS, folders.LORAS)
_SHA256_DIGITS = 64


@lru_cache(maxsize=65_536)
def _remembered_digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _file_digest(path: Path) -> str:
    """Return a file's SHA-256. A batch asks after every row, so the file is read again only when it has changed."""
    status = path.stat()
    return _remembered_digest(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def digest(folder: str, name: str) -> str | None:
    """Return the SHA-256 of a file or, for a folder of several, that of their sorted digests, one a line."""
    try:
        paths = [folders.input_file(name)] if folder == folders.INPUT else folders.find(folder, name)
        digests = sorted(map(_file_digest, paths))
    except (ErasureError, OSError, ValueError):
        return None
    return digests[0] if len(digests) == 1 else text_digest(digests, _SHA256_DIGITS)


async def _answer(request: web.Request) -> web.Response:
    folder, name = request.query.get("folder", ""), request.query.get("name", "")
    if folder not in _FOLDERS:
        return web.json_response({"error": f"folder must be one of {', '.join(_FOLDERS)}."}, status=400)
    found = await asyncio.to_thread(digest, folder, name)
    return web.json_response({"sha256": found}, headers={"Cache-Control": "no-store"})


def register() -> None:
    PromptServer.instance.routes.get("/erasure/digest")(_answer)
