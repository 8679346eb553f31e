"""The sandbox's weights as ComfyUI's own MODEL, CLIP and VAE."""

from pathlib import Path
from typing import Any

import comfy.latent_formats
import comfy.model_management
import comfy.model_patcher
import comfy.sd
import comfy.supported_models
import folder_paths
import torch
from comfy.supported_models_base import ClipTarget
from comfy.text_encoders import flux
from safetensors.torch import load_file

from ..errors import ErasureError
from ..sandbox import autoencoder, models


def load_model() -> Any:
    """The stock loader takes every FLUX head to be 128 wide, so it would misread these weights."""
    device, offload = comfy.model_management.get_torch_device(), comfy.model_management.unet_offload_device()
    config = comfy.supported_models.Flux({"image_model": "flux", **models.FLUX})
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({}).to(offload)
    model.load_model_weights(load_file(models.WEIGHTS / models.FLUX_FILE))
    return comfy.model_patcher.ModelPatcher(model, load_device=device, offload_device=offload)


def load_clip(*files: Path) -> Any:
    """No stock loader takes these encoders: they build full-size ones, and mistake flan-t5-small for ByT5."""
    return comfy.sd.CLIP(
        ClipTarget(flux.FluxTokenizer, flux.flux_clip()),
        state_dict=[load_file(file) for file in files],
        tokenizer_data={"t5xxl_min_length": models.TEXT_LENGTH},
        model_options={"t5xxl_model_config": models.T5, "clip_l_model_config": models.POOLED, "dtype": torch.float32},
    )


def load_vae() -> Any:
    """The host's weightless VAE, with the sandbox's arithmetic inside it."""
    vae = comfy.sd.VAE(sd={"pixel_space_vae": torch.tensor(1.0)}, dtype=torch.float32)
    latents = comfy.latent_formats.Flux()
    vae.first_stage_model = autoencoder.Autoencoder(latents.scale_factor, latents.shift_factor)
    vae.latent_channels = autoencoder.CHANNELS
    vae.downscale_ratio = vae.upscale_ratio = latents.spacial_downscale_ratio
    return vae


def load() -> tuple[Any, Any, Any]:
    t5 = folder_paths.get_full_path("text_encoders", models.T5_FILE)
    if t5 is None:
        raise ErasureError(
            f"The sandbox needs models/text_encoders/{models.T5_FILE}. Download model.safetensors from "
            f"huggingface.co/{models.T5_REPOSITORY} and save it under that name."
        )
    return load_model(), load_clip(Path(t5), models.WEIGHTS / models.POOLED_FILE), load_vae()
