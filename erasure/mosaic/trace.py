"""The masks of one run, step by step."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..reporting.sheet import mask_colour

Branch = tuple[str, ...]
"""The names of its concepts."""
_IMAGES_SHOWN = 4


@dataclass(frozen=True)
class Place:
    """Where a row of a batch lies: in which image, and at which latent pixel its crop starts."""

    image: int
    top: int = 0
    left: int = 0


def _png(pixels: Tensor) -> str:
    Image.fromarray(pixels.byte().numpy()).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


class Trace:
    def __init__(self, size: Sequence[int], patch: int, blended_steps: int) -> None:
        """`size` is the latent's images, height and width."""
        self._size, self._patch, self._blended_steps = tuple(size), patch, blended_steps
        self.masks: dict[Branch, dict[int, Tensor]] = {}
        """For each step [images, 2, H, W]: what the branch owned, and its claim before the threshold."""

    def add(self, branch: Branch, step: int, masks: Tensor, places: Sequence[Place]) -> None:
        images, height, width = self._size
        canvas = self.masks.setdefault(branch, {}).setdefault(step, torch.zeros(images, 2, height, width).half())
        for mask, place in zip(masks, places, strict=True):
            region = canvas[place.image, :, place.top :, place.left :][:, : mask.shape[1], : mask.shape[2]]
            region.copy_(region.maximum(mask[:, : region.shape[1], : region.shape[2]]))

    def shares(self) -> Tensor:
        """[images x branches, H, W]: the share of the blended steps in which each latent pixel was each branch's."""
        sums = [torch.stack([*steps.values()])[:, :, 0].float().sum(0) for steps in self.masks.values()]
        return torch.stack(sums, 1).flatten(0, 1) / self._blended_steps if sums else torch.zeros(self._size)

    def of_image(self, index: int) -> Iterator[tuple[Branch, dict[int, Tensor]]]:
        for branch, steps in self.masks.items() if index < self._size[0] else ():
            yield branch, {step: masks[index] for step, masks in steps.items()}

    def _frame(self, step: int) -> list[str]:
        """A PNG for each of the first images, a pixel a token. Where masks overlap, their colours mix."""
        owned = [steps.get(step, torch.zeros(self._size[0], 2, *self._size[1:])) for steps in self.masks.values()]
        tokens = torch.stack([one[:_IMAGES_SHOWN, 0, :: self._patch, :: self._patch].float() for one in owned], -1)
        colours = torch.tensor([mask_colour(index) for index in range(len(owned))]).float()
        total = tokens.sum(-1, keepdim=True)
        pixels = torch.cat([tokens @ colours / total.clamp(min=1e-6), 255 * total.clamp(max=1)], -1)
        return [*map(_png, pixels)]

    def pictures(self, latest_only: bool = False) -> dict[str, Any]:
        """For the editor."""
        steps = sorted({step for own in self.masks.values() for step in own})[-1 if latest_only else 0 :]
        return {
            "legend": [{"names": branch, "colour": mask_colour(index)} for index, branch in enumerate(self.masks)],
            "frames": [{"step": step, "pngs": self._frame(step)} for step in steps],
        }
