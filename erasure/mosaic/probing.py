"""Would this prompt draw a concept that it does not name? One pass from pure noise tells, for a whole library."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..routing.probes import discriminant
from .blend import discrepancy

LIKELY = 0.45
"""A reading is 0 without the concept and 1 with it. From here on its LoRA is tried, in a pass of its own."""
ACTS = 0.6
"""It gets a branch if it then has this share of the effect that it has on prompts that name its concept."""
_PEAK = 1 / 16


def noise(shape: Sequence[int]) -> Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(0))


def effect(base: Tensor, erased: Tensor) -> float:
    """The velocity's change where it changes most."""
    changes = discrepancy((erased - base)[None], 2).flatten()
    return float(changes.topk(max(round(len(changes) * _PEAK), 1)).values.mean())


def fit_reading(features: Tensor) -> Tensor:
    """A linear reading and its offset, from [scenes, 3, width]: with the concept, without, and with another thing."""
    named, without, _ = features.unbind(1)
    others = features[:, 1:].flatten(0, 1)
    centre, weights = others.mean(0), discriminant((named - without).mean(0), others, 1.0)
    weights = weights / ((named - centre) @ weights).mean().abs().clamp(min=1e-12)
    return torch.cat([weights, -(centre @ weights)[None]])


def read(reading: Tensor, features: Tensor) -> float:
    return float(reading[:-1] @ features + reading[-1])
