"""Concept Erasure for ComfyUI."""

from typing import Any

WEB_DIRECTORY = "js"


def comfy_entrypoint() -> Any:
    from .nodes import ErasureExtension  # imported here, since pytest imports this file without a host

    return ErasureExtension()
