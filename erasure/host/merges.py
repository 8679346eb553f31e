"""Merged LoRAs as ordinary patches on a MODEL's weights."""

from collections.abc import Sequence
from typing import Any

import comfy.model_management
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from ..baselines import mace, merges
from ..mosaic.lora import Delta, Lora
from ..reporting.errors import ErasureError
from .encoder import cached_encoder
from .layers import changes_of, require_flux
from .weight_patches import WeightPatch


def _fused(model: Any, clip: Any, loras: Sequence[Lora], deltas: Sequence[Sequence[Delta]]) -> list[Delta]:
    """Fuse by MACE's rule. As in the paper, the embedded text stands for the inputs of every layer but the first."""
    if clip is None:
        raise ErasureError("The method mace encodes each concept's name. Connect clip.")
    text_input = model.model.diffusion_model.txt_in
    encoded = mace.encode_inputs(cached_encoder(clip), loras)
    if encoded.width != text_input.in_features:
        raise ErasureError("This CLIP does not belong to this model. Connect the model's own.")
    comfy.model_management.load_models_gpu([model])

    def embed(hidden_states: Tensor) -> Tensor:
        return text_input(hidden_states.to(model.load_device, model.model.get_dtype_inference())).float().cpu()

    embedded = encoded.mapped(embed)
    inputs = {}
    for delta in (delta for own in deltas for delta in own):
        if delta.layer.endswith(".txt_in"):
            inputs[delta.layer] = encoded
        elif delta.down.shape[1] == embedded.width:
            inputs[delta.layer] = embedded
        else:
            raise ErasureError(f"The method mace has no inputs for the layer {delta.layer}. Use sum or average.")
    return mace.fused(deltas, inputs)


def merge(model: Any, loras: Sequence[Lora], method: str, clip: Any) -> Any:
    """Return a clone of the model with the LoRAs merged into its weights, by one of `merges.METHODS`."""
    require_flux(model)
    patched = model.clone()
    deltas = []
    for lora, changes in changes_of(model.model, loras).items():
        deltas.append([change for change in changes if isinstance(change, Delta)])
        others = {change.target: change.patch for change in changes if isinstance(change, WeightPatch)}
        if others and method != "sum":
            raise ErasureError(f"The method {method} merges only plain LoRAs, and {lora.source} is none. Use sum.")
        if others:
            patched.add_patches(others, lora.strength)

    if method == "mace":
        merged = _fused(model, clip, loras, deltas)
    elif method == "average":
        merged = merges.averaged(deltas)
    else:
        merged = merges.summed(deltas)
    patches = {}
    for delta in merged:
        target = f"{delta.layer}.weight", (0, delta.start, len(delta.up))
        patches[target] = LoRAAdapter(set(), (delta.up, delta.down, None, None, None, None))
    patched.add_patches(patches)
    return patched
