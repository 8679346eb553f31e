"""Mosaic's equations 3 to 5, as the authors' code computes them. K counts branches and B images."""

from torch import Tensor
from torch.nn import functional

MASKS = ("published", "continuous", "unscaled", "min-max")
"""The rule of the authors' code, and then the paper's ablations of it."""
_EPSILON = 1e-6


def discrepancy(differences: Tensor, patch: int) -> Tensor:
    """Equation 3: the length of each token's velocity difference. [K, B, C, H, W] to [K, B, H / patch, W / patch]."""
    squares = differences.square().sum(2)
    return functional.avg_pool2d(squares, patch, ceil_mode=True).sqrt() * patch


def normalised(discrepancies: Tensor, tail: float = 0.1) -> Tensor:
    """Equation 4, between the 10th and 90th percentile of each image alone."""
    low, high = discrepancies.flatten(2).quantile(discrepancies.new_tensor([tail, 1 - tail]), dim=2)[..., None, None]
    return ((discrepancies - low) / (high - low + _EPSILON)).clamp(0, 1)


def masks(discrepancies: Tensor, threshold: float, rule: str = MASKS[0]) -> Tensor:
    """A token is a branch's where it stands out in that branch, and that branch among the others."""
    ratios = discrepancies / (discrepancies.sum(0) + _EPSILON)
    claims = normalised(discrepancies, 0 if rule == "min-max" else 0.1) * (1 if rule == "unscaled" else ratios)
    return claims if rule == "continuous" else (claims >= threshold).to(claims)


def tiered_masks(discrepancies: Tensor, doubtful: Tensor, threshold: float, rule: str = MASKS[0]) -> Tensor:
    """An idle branch would shrink every other's ratio. So the others' masks are worked out without the `doubtful`
    ones, [K, B], which then take only the tokens that the published rule would give them.
    """
    sure = masks(discrepancies * ~doubtful[..., None, None], threshold, rule)
    if not doubtful.any():
        return sure
    taken = masks(discrepancies, threshold, rule) * doubtful[..., None, None]
    return taken + sure * (1 - taken.sum(0)).clamp(min=0)


def fills_frame(discrepancies: Tensor, values: int) -> Tensor:
    """Whether even the quietest quarter of an image changes much, and not much less than the peak. [K, B]

    Equation 4 gives a branch about half of the tokens at most, and from the rest the base would paint such a target
    back. `values` counts a token's; each is on the scale of the noise, which is 1.
    """
    low, high = discrepancies.flatten(2).quantile(discrepancies.new_tensor([0.25, 0.9]), dim=2)
    return (low > 0.25 * values**0.5) & (low > high / 3)


def blend(base: Tensor, branches: Tensor, owned: Tensor) -> Tensor:
    """Equation 5. Under a threshold of 0.5 several branches can own one token, and then they share it."""
    total = owned.sum(0)[:, None]
    return (branches * owned[:, :, None]).sum(0) / total.clamp(min=1) + base * (1 - total).clamp(min=0)


def to_latent(tokens: Tensor, patch: int, height: int, width: int) -> Tensor:
    """A value for each token as one for each latent pixel. An odd size cuts the last tokens in half."""
    return tokens.repeat_interleave(patch, -2).repeat_interleave(patch, -1)[..., :height, :width]
