"""How the nodes that write or read a models folder tell the host that its files have changed."""

from typing import Any

from comfy_api.latest import io

from ..erasure.errors import ErasureError
from ..erasure.files import SUFFIX
from ..erasure.host import folders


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
        try:
            return name is None or bool(folders.find(cls.KIND, str(name)))
        except ErasureError as error:
            return str(error)

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, **_: Any) -> object:
        return folders.fingerprint(cls.KIND, name)
