"""Probing passes on the model that is being sampled, remembered for each prompt."""

from collections.abc import Mapping, MutableMapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..mosaic import probing
from ..mosaic.branches import Look
from ..mosaic.lora import Delta, Lora
from ..routing.prompt import EncodedPrompt
from . import passes
from .adapters import Adapter, attached

_LARGEST = 512
"""The size at which a LoRA without routing data is tried, unless the image is smaller."""

_Result = tuple[Tensor, Tensor]


@lru_cache(maxsize=64)
def _memory(*key: object) -> tuple[MutableMapping[object, _Result], MutableMapping[object, _Result]]:
    """For one prompt on one model: the base's passes by their size, and each LoRA's."""
    return {}, WeakKeyDictionary()


def looker(
    patcher: Any, model: Any, x: Tensor, deltas: Mapping[Lora, Sequence[Delta]], prompt: EncodedPrompt, key: str
) -> Look:
    own = torch.tensor(x.shape[-2:]).mul(model.latent_format.spacial_downscale_ratio).clamp(max=_LARGEST).tolist()
    bases, erased = _memory(patcher.patches_uuid, key, *own)
    inputs = {
        "cond": prompt.hidden_states[None],
        "pooled_output": None if prompt.pooled is None else prompt.pooled[None],
    }

    def look(lora: Lora, on: bool) -> _Result:
        height, width = (lora.record.settings[side] for side in ("height", "width")) if lora.record else own
        shape = passes.latent_shape(model, width, height)
        known, name = (erased, lora) if on else (bases, shape)
        if name not in known:
            with attached(model, [Adapter(deltas[lora], x.device, model.get_dtype_inference())] if on else []):
                known[name] = passes.look(model, probing.noise(shape).to(x.device), inputs)
        return known[name]

    return look
