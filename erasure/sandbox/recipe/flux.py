"""Train the FLUX sandbox: by flow matching, then with wrong layouts to mend, and then by guidance distillation."""

from collections.abc import Callable
from pathlib import Path
from random import Random

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from .. import models
from ..autoencoder import USED_CHANNELS
from .flux_data import Batch, Data, Text
from .optimisation import optimise

_DRAWING_STEPS = 7000
_MENDING_STEPS = 6000
_GUIDANCE_STEPS = 750
_MISTAKES = 0.6
_BATCH = 32
_GUIDED_ABOVE = 0.8
"""Guidance acts only at high noise, where it settles what is drawn. Lower down it would just burn the colours."""


def _initialise(flux: nn.Module) -> None:
    """Every block starts as the identity. The unused latent channels start at zero and never get a gradient."""
    with torch.no_grad():
        for name, parameter in flux.named_parameters():
            if any(part in name for part in ("mod.lin", "modulation.", "final_layer.linear", "guidance_in.out_layer")):
                parameter.zero_()
            elif name.endswith(("img_attn.qkv.bias", "linear1.bias")):
                # Under RoPE, a bias that queries and keys share makes a head look at its neighbours.
                heads = models.FLUX["num_heads"]
                biases = parameter[: 2 * models.FLUX["hidden_size"]].view(2, heads, -1)
                biases[:, : heads // 2] = torch.randn(heads // 2, biases.shape[-1])
            elif name.endswith(("query_norm.weight", "key_norm.weight")):
                parameter.fill_(1.4)
        flux.get_parameter("img_in.weight")[:, USED_CHANNELS * 4 :] = 0
        flux.get_parameter("txt_in.weight").mul_(6)  # T5's output is small
        # The fast waves of a timestep embedding are noise to a model this small, so it is kept blind to them.
        for name, first in (("time_in", 40), ("guidance_in", 86)):
            weight, slow = flux.get_parameter(f"{name}.in_layer.weight"), torch.arange(256) % 128 >= first
            weight.mul_(slow).register_hook(slow.mul)


def _velocity(flux: nn.Module, batch: Batch, guidance: Tensor | None = None, empty: bool = False) -> Tensor:
    text = (batch.empty_tokens, batch.empty_pooled) if empty else (batch.tokens, batch.pooled)
    with torch.autocast("cpu", torch.bfloat16):
        return flux(batch.pictures.noisy, batch.pictures.sigma.flatten(), *text, guidance).float()


def _flow_loss(flux: nn.Module, batch: Batch) -> Tensor:
    return functional.mse_loss(_velocity(flux, batch), batch.pictures.velocity_towards(batch.pictures.clean))


def learn_drawing(flux: nn.Module, data: Data, rng: Random) -> None:
    optimise(flux, lambda: _flow_loss(flux, data.batch(_BATCH, rng, True)), _DRAWING_STEPS, 2.5e-3, 14_000)


def learn_mending(flux: nn.Module, data: Data, rng: Random) -> None:
    steps = _MENDING_STEPS
    optimise(flux, lambda: _flow_loss(flux, data.batch(_BATCH, rng, True, _MISTAKES)), steps, 2.5e-3, steps)


def learn_guidance(flux: nn.Module, teacher: nn.Module, data: Data, rng: Random) -> None:
    def loss() -> Tensor:
        batch = data.batch(_BATCH, rng, False, _MISTAKES)
        guidance = 1 + 4 * torch.rand(_BATCH)
        with torch.no_grad():
            pull = _velocity(teacher, batch, empty=True) - _velocity(teacher, batch)
        extra = (guidance.view(-1, 1, 1, 1) - 1) / 4 * (batch.pictures.sigma > _GUIDED_ABOVE)
        clean = (batch.pictures.clean + extra * batch.pictures.sigma * pull).clamp(-1, 1)
        return functional.mse_loss(_velocity(flux, batch, guidance), batch.pictures.velocity_towards(clean))

    teacher.load_state_dict(flux.state_dict())
    optimise(flux, loss, _GUIDANCE_STEPS, 4e-4, _GUIDANCE_STEPS)


def train(new_flux: Callable[[], nn.Module], text: Text, folder: Path) -> None:
    """Train the pooled encoder and the FLUX from nothing, and write both into `folder`."""
    torch.manual_seed(0)
    rng = Random(0)
    data = Data(text, rng)
    flux = new_flux()
    _initialise(flux)
    learn_drawing(flux, data, rng)
    learn_mending(flux, data, rng)
    learn_guidance(flux, new_flux(), data, rng)
    folder.mkdir(parents=True, exist_ok=True)
    for name, weights in ((models.POOLED_FILE, data.pooled_weights), (models.FLUX_FILE, flux.state_dict())):
        save_file({key: value.half().contiguous() for key, value in weights.items()}, folder / name)
