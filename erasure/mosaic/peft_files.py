"""LoRAs that PEFT or diffusers saved. They keep alpha in a configuration, where ComfyUI does not look for it."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_PEFT_FILE = "adapter_model.safetensors"


def _alpha(layer: str, rank: int, config: Mapping[str, Any]) -> float:
    """Return the alpha for which `alpha / rank` is the scale that PEFT gives this layer."""
    alpha = config.get("lora_alpha", rank)
    for ending, own_alpha in (config.get("alpha_pattern") or {}).items():
        if f".{layer}".endswith(f".{ending}"):
            alpha = own_alpha
            break
    return alpha * math.sqrt(rank) if config.get("use_rslora") else alpha


def _with_alphas(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> dict[str, Tensor]:
    """Add an alpha tensor for each layer that has none."""
    completed = dict(tensors)
    for key, down in tensors.items():
        layer, separator, _ = key.partition(".lora_A.")
        if separator:
            completed.setdefault(f"{layer}.alpha", torch.tensor(_alpha(layer, len(down), config)))
    return completed


def from_peft(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> tuple[str, dict[str, Tensor]]:
    """Return a name for the LoRA, and its tensors in a form that ComfyUI reads. Other LoRAs pass through unchanged."""
    renamed = {key.removeprefix("base_model.model."): value for key, value in tensors.items()}
    if path.name == _PEFT_FILE:  # every PEFT file has this name, so its folder names it
        config = json.loads(path.with_name("adapter_config.json").read_bytes())
        return path.parent.name, _with_alphas(renamed, config)
    if saved := metadata.get("lora_adapter_metadata"):  # diffusers writes PEFT's configuration here
        config = {key.removeprefix("transformer."): value for key, value in json.loads(saved).items()}
        return path.name, _with_alphas(renamed, config)
    return path.name, renamed
