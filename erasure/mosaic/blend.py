"""Mosaic's equations 3 to 5, as the authors' code computes them. K counts branches and B images."""

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-6


def discrepancy(differences: Tensor, patch: int) -> Tensor:
    """Equation 3: the length of each token's velocity difference. [K, B, C, H, W] to [K, B, H / patch, W / patch]."""
    squares = differences.square().sum(2)
    return functional.avg_pool2d(squares, patch, ceil_mode=True).sqrt() * patch


def normalised(discrepancies: Tensor) -> Tensor:
    """Equation 4, between the 10th and 90th percentile of each image alone."""
    low, high = discrepancies.flatten(2).quantile(discrepancies.new_tensor([0.1, 0.9]), dim=2)[..., None, None]
    return ((discrepancies - low) / (high - low + _EPSILON)).clamp(0, 1)


def masks(discrepancies: Tensor, threshold: float) -> Tensor:
    """A token is a branch's where it stands out in that branch, and that branch among the others."""
    ratios = discrepancies / (discrepancies.sum(0) + _EPSILON)
    return ratios * normalised(discrepancies) >= threshold


def blend(base: Tensor, branches: Tensor, owned: Tensor) -> Tensor:
    """Equation 5. Under a threshold of 0.5 several branches can own one token, and then they share it."""
    owners = owned.sum(0)[:, None]
    return torch.where(owners > 0, (branches * owned[:, :, None]).sum(0) / owners.clamp(min=1), base)


def to_latent(tokens: Tensor, patch: int, height: int, width: int) -> Tensor:
    """A value for each token as one for each latent pixel. An odd size cuts the last tokens in half."""
    return tokens.repeat_interleave(patch, -2).repeat_interleave(patch, -1)[..., :height, :width]
