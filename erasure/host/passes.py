"""Single passes through the host's FLUX, outside any sampler and its patches."""

from collections.abc import Callable
from typing import Any

import comfy.model_management
import torch
from comfy.ldm.flux.math import apply_rope
from torch import Tensor

from ..mosaic.model import Prompt
from .overrides import around_forward


def latent_shape(model: Any, width: int, height: int) -> tuple[int, ...]:
    latents = model.latent_format
    return 1, latents.latent_channels, *(side // latents.spacial_downscale_ratio for side in (height, width))


def velocity(model: Any, x: Tensor, sigma: Tensor, prompt: Prompt, **options: Any) -> Tensor:
    """On the device of `x`."""
    comfy.model_management.throw_exception_if_processing_interrupted()
    sigma = sigma.to(x.device).view(1)
    conds = model.extra_conds(**prompt, cross_attn=prompt["cond"], noise=x, device=x.device)
    inputs = {key: cond.cond.to(x.device, copy=True) for key, cond in conds.items()}
    return (x - model.apply_model(x, sigma, transformer_options=options, **inputs)) / sigma


def look(model: Any, x: Tensor, prompt: Prompt) -> tuple[Tensor, Tensor]:
    blocks, features = model.diffusion_model.double_blocks, []

    def record(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        image, text = forward(*args, **kwargs)
        features.append(image[0].float().mean(0).cpu())
        return image, text

    # A compiled model would compile again for this size.
    with around_forward(blocks[(len(blocks) - 1) // 2], record), torch.compiler.set_stance("force_eager"):
        return velocity(model, x, torch.tensor(1.0), prompt).cpu(), features[0]


def attend(model: Any, x: Tensor, sigma: Tensor, prompt: Prompt, tokens: slice) -> tuple[Tensor, Tensor]:
    """The patch only takes note: it fires again when a checkpointed block is recomputed, and must add nothing there."""
    last = len(model.diffusion_model.double_blocks) - 1
    seen: list[tuple[Tensor, Tensor, Tensor, int]] = []

    def note(q: Tensor, k: Tensor, v: Tensor, pe: Tensor, extra_options: dict[str, Any], **_: Any) -> dict[str, Any]:
        if not seen and (extra_options["block_type"], extra_options["block_index"]) == ("double", last):
            seen.append((q, k, pe, extra_options["img_slice"][0]))
        return {}

    result = velocity(model, x, sigma, prompt, patches={"attn1_patch": [note]})
    q, k, pe, text = seen[0]
    q, k = (one[0].float() for one in apply_rope(q, k, pe))
    weights = (q[:, text:] @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
    return result, weights[..., text - prompt["cond"].shape[1] :][..., tokens]  # FLUX.2 pads its text on the left
