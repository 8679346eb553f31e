"""The Fréchet distance between drawn images and real ones."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance

from ...audit.measures import NOTHING, Estimate
from ...audit.pretrained import Pretrained
from ...audit.references import PHOTOS, read_photo
from ...reporting.errors import ErasureError


class _Features(nn.Module):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self._pretrained = pretrained
        self.num_features = pretrained.embed([torch.zeros(64, 64, 3)]).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        return self._pretrained.embed([*images.movedim(1, -1) / 255]).to(images.device)


class Fid:
    """By Inception, which torchmetrics downloads, or by the unit features of a local `model`."""

    def __init__(self, real: Path, model: Path | None) -> None:
        if len(photos := sorted(path for path in real.rglob("*") if path.suffix.lower() in PHOTOS)) < 2:
            raise ErasureError(f"FID needs real images, and {real} has fewer than two.")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        features = _Features(Pretrained(model, self._device)) if model else 2048
        self._metric = FrechetInceptionDistance(features, reset_real_features=False).to(self._device)
        self._add(photos, True)

    def _add(self, paths: Sequence[Path], real: bool) -> None:
        for path in paths:
            self._metric.update(read_photo(path).mul(255).round().byte().movedim(-1, 0)[None].to(self._device), real)

    def __call__(self, paths: Sequence[Path]) -> Estimate:
        if len(paths) < 2:
            return NOTHING
        self._metric.reset()
        self._add(paths, False)
        return Estimate(float(self._metric.compute()), len(paths))
