"""How the nodes that write or read a models folder tell the host that its files have changed."""

from collections.abc import Callable, Sequence
from typing import Any

from comfy_api.latest import io

from ..erasure.concepts.concept import require_distinct, tidy
from ..erasure.host import folders
from ..erasure.library.files import SUFFIX
from ..erasure.library.folder import Entry
from ..erasure.reporting.errors import ErasureError
from .sockets import lines_input

_LISTED = 200


def checked(find: Callable[[], object]) -> bool | str:
    """As `validate_inputs` answers."""
    try:
        return bool(find())
    except ErasureError as error:
        return str(error)


class TrainingNode(io.ComfyNode):
    KIND: str

    @classmethod
    def fingerprint_inputs(cls, folder: str | None = None, keep_file: str | None = "", **_: Any) -> object:
        """Without this, an identical prompt would not write a deleted file again."""
        return folders.fingerprint(cls.KIND, folder), keep_file != "" and folders.fingerprint(folders.INPUT, keep_file)


class LoaderNode(io.ComfyNode):
    KIND: str
    SUFFIXES: tuple[str, ...] = (SUFFIX,)

    @classmethod
    def name_input(cls) -> io.Input:
        tooltip = "A file, or a folder (it ends in /) to load everything in it and below it."
        return io.Combo.Input("name", options=folders.choices(cls.KIND, cls.SUFFIXES), tooltip=tooltip)

    @classmethod
    def validate_inputs(cls, name: str | None) -> bool | str:
        """In place of the host's check against the list, so that either slash works and the error has a remedy."""
        return name is None or checked(lambda: folders.find(cls.KIND, str(name)))

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, **_: Any) -> object:
        return folders.fingerprint(cls.KIND, name)

    @classmethod
    def only_input(cls) -> io.Input:
        return lines_input("only", "Of a folder, load just these concepts, one a line. Blank loads all.", advanced=True)

    @classmethod
    def library(cls, earlier: Sequence[Entry], found: Sequence[Entry], only: str) -> io.NodeOutput:
        wanted = {name.casefold() for name in map(tidy, only.splitlines()) if name}
        if missing := wanted - {entry.name.casefold() for entry in found}:
            raise ErasureError(f"No file here is for {sorted(missing)[0]!r}. Train it, or take it out of only.")
        chain = [*earlier, *(entry for entry in found if not wanted or entry.name.casefold() in wanted)]
        require_distinct((entry.name for entry in chain), "Load one file for each concept.")
        lines = [{"name": one.name, "fits": one.record.fits if one.record else None} for one in chain[:_LISTED]]
        return io.NodeOutput(chain, ui={"library": [{"count": len(chain), "concepts": lines}]})
