"""Merged LoRAs as ordinary patches on a MODEL's weights."""

from collections.abc import Sequence
from typing import Any

import comfy.model_management
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from ..mosaic import merges
from ..mosaic.lora import Delta, Lora
from ..reporting.errors import ErasureError
from ..routing.examples import encode_mention
from .encoder import cached_encoder
from .layers import deltas_of, require_flux


def _mace_inputs(model: Any, clip: Any, loras: Sequence[Lora]) -> merges.Inputs:
    """As in the paper, the prompts' rows in the transformer's text space stand for every layer's inputs."""
    if clip is None:
        raise ErasureError("The method mace encodes each concept's name. Connect clip.")
    encoder = cached_encoder(clip)
    phrases = [(lora.name, lora.concept.stand_in if lora.concept else "something") for lora in loras]
    raw = [tuple(encode_mention(encoder, "a photo of {}", phrase).words() for phrase in pair) for pair in phrases]
    comfy.model_management.load_models_gpu([model])
    flux, dtype = model.model.diffusion_model, model.model.get_dtype_inference()
    if raw[0][0].shape[1] != flux.txt_in.in_features:
        raise ErasureError("This CLIP does not belong to this model. Connect the model's own.")

    def project(rows: Tensor) -> Tensor:
        return flux.txt_in(rows.to(model.load_device, dtype)).float().cpu()

    projected = [(project(forget), project(keep)) for forget, keep in raw]

    def inputs(delta: Delta) -> Sequence[tuple[Tensor, ...]]:
        if delta.layer.endswith(".txt_in"):
            return raw
        if delta.down.shape[1] != flux.txt_in.out_features:
            raise ErasureError(f"The method mace has no inputs for the layer {delta.layer}. Use sum or average.")
        return projected

    return inputs


def merge(model: Any, loras: Sequence[Lora], method: str, clip: Any) -> Any:
    require_flux(model)
    deltas = list(deltas_of(model.model, loras).values())
    if method == "mace":
        merged = merges.fused(deltas, _mace_inputs(model, clip, loras))
    else:
        merged = merges.averaged(deltas) if method == "average" else merges.summed(deltas)
    patched = model.clone()
    patched.add_patches(
        {
            (f"{delta.layer}.weight", (0, delta.start, len(delta.up))): LoRAAdapter(
                set(), (delta.up, delta.down, None, None, None, None)
            )
            for delta in merged
        }
    )
    return patched
