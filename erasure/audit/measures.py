"""The papers' formulas. Rates go from 0 to 1."""

import math
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from torch import Tensor

LOCALITY_MEASURES = ("iou", "soft_iou", "harmonic")
"""The names that reports give to the three values of `locality`."""

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
"""The standard weights of MS-SSIM's five scales, finest first."""
_WINDOW = 11
"""The side of SSIM's window, in pixels."""


class Estimate(NamedTuple):
    """A value measured on `n` samples, with its 95% interval where it has one."""

    value: float
    n: int
    low: float = math.nan
    high: float = math.nan

    def text(self, digits: int = 2) -> str:
        if not self.n:
            return "-"
        interval = "" if math.isnan(self.low) else f" ({self.low:.{digits}f}-{self.high:.{digits}f})"
        return f"{self.value:.{digits}f}{interval}"


NOTHING = Estimate(math.nan, 0)


def rate(hits: int, count: int) -> Estimate:
    """Return a share, with Wilson's interval."""
    from scipy.stats import binomtest

    if not count:
        return NOTHING
    return Estimate(hits / count, count, *binomtest(hits, count).proportion_ci(method="wilson"))


def mean(values: Sequence[float]) -> Estimate:
    """Return a mean, with Student's interval unless all values are equal."""
    from scipy.stats import ttest_1samp

    if len(set(values)) < 2:
        return Estimate(values[0], len(values)) if values else NOTHING
    return Estimate(fmean(values), len(values), *ttest_1samp(values, 0).confidence_interval())


def h_o(acc_e: float, acc_s: float, acc_g: float) -> float:
    """Return the harmonic mean of efficacy, specificity and generality for objects (MapRoute, equation 8)."""
    return harmonic_mean([1 - acc_e, acc_s, 1 - acc_g])


def h_c(erased: float, spared: float) -> float:
    """Return the harmonic mean of efficacy and specificity for celebrities (MapRoute, equation 9)."""
    return harmonic_mean([1 - erased, spared])


def h_a(clip_e: float, clip_s: float) -> float:
    """Return how far the kept styles' CLIP score lies above the erased styles' (MapRoute, equation 10)."""
    return clip_s - clip_e


def iou(mask: Tensor, region: Tensor) -> float:
    """Return the intersection over the union of two masks, [height, width]. Their values may lie between 0 and 1."""
    shared = (mask * region).sum()
    return float(shared / (mask.sum() + region.sum() - shared).clamp(min=1e-9))


def locality(hard: Tensor, soft: Tensor, region: Tensor) -> tuple[float, float, float]:
    """Return the IoU of a hard and of a soft mask with a region, and their harmonic mean (Mosaic, section 4.2)."""
    both = iou(hard, region), iou(soft, region)
    return *both, harmonic_mean(both)


def similarity(before: Tensor, after: Tensor) -> dict[str, float]:
    """Return SSIM and MS-SSIM of two images. Under 176 px, the coarsest of the five scales are left out."""
    from torchmetrics.functional import image as metrics

    first, second = (one.movedim(-1, 0)[None].float().nan_to_num() for one in (before, after))
    weights = [weight for level, weight in enumerate(_SCALE_WEIGHTS) if min(before.shape[:2]) >> level >= _WINDOW]
    if not weights:
        return {}
    betas = tuple(weight / sum(weights) for weight in weights)
    ssim = metrics.structural_similarity_index_measure(first, second, data_range=1.0)
    scales = metrics.multiscale_structural_similarity_index_measure(first, second, data_range=1.0, betas=betas)
    return {"ssim": round(float(ssim), 4), "ms_ssim": round(float(scales), 4)}  # type: ignore[arg-type]
