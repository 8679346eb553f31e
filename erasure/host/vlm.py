"""A vision-language model that the host has loaded as a CLIP."""

from typing import Any

import comfy.model_management
from torch import Tensor

from ..reporting.errors import ErasureError

_LONGEST_ANSWER = 12


def ask(clip: Any, question: str, images: Tensor) -> str:
    comfy.model_management.throw_exception_if_processing_interrupted()
    tokens = clip.tokenize(question, image=images, skip_template=False, min_length=1, thinking=False)
    # A model without eyes ignores the images, and would answer all the same.
    if not any(isinstance(token[0], dict) for sections in tokens.values() for part in sections for token in part):
        raise ErasureError("This CLIP takes no images. Load a vision-language model, such as Qwen3-VL.")
    return str(clip.decode(clip.generate(tokens, do_sample=False, max_length=_LONGEST_ANSWER)))
