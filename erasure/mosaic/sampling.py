"""One sampling run: which passes each step makes, how they are blended, and what is remembered of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..reporting.errors import ErasureError
from . import blend
from .branches import Eraser, Pick
from .trace import Place, Trace

MODES = ("exact", "fast")
BRANCHES = ("auto", "all")
HAND_OVER = 0.25
"""In fast mode, the share of the steps for which the one branch is blended before it runs alone."""
_TOGETHER = "together"
_FINISHED = 0.05
_SETTLED = 8
"""In the first eighth of the blended steps a target may not have its place yet, so any branch changes everything."""
_MAPPER_PUSH = 1.0
"""A mapped prompt only stops asking for the concept, and the base paints it back. As equation 1 does for a LoRA, its
branch goes this much further again."""

Picks = Sequence[Sequence[Pick]]
"""For each row of a batch."""
Denoise = Callable[[Picks, str | None], Tensor]
"""The model's clean latent with those erasers on. The second argument names the branch; None is the base."""


@dataclass(frozen=True)
class MosaicSettings:
    mode: str = "exact"
    branches: str = "auto"
    threshold: float = 0.5
    start_percent: float = 0.0
    end_percent: float = 0.78
    mask: str = blend.MASKS[0]

    def __post_init__(self) -> None:
        if self.mode not in MODES or self.branches not in BRANCHES or self.mask not in blend.MASKS:
            raise ErasureError(
                f"mode must be one of {MODES}, branches one of {BRANCHES}, and mask one of {blend.MASKS}."
            )
        if not 0 < self.threshold < 1:
            raise ErasureError(f"threshold is {self.threshold}; it must lie between 0 and 1.")

    def blended_steps(self, steps: int, finishes: bool) -> list[int]:
        """A run that hands a noisy latent on has none of the last steps that `end_percent` leaves to the base."""
        end = self.start_percent + HAND_OVER if self.mode == "fast" else self.end_percent if finishes else 1
        return [step for step in range(steps) if self.start_percent <= step / steps < end]


def _only(picks: Picks, wanted: Callable[[Eraser], bool]) -> Picks:
    return [[pick for pick in row if pick.whole or wanted(pick.eraser)] for row in picks]


class Run:
    def __init__(
        self, library: Sequence[Eraser], settings: MosaicSettings, sigmas: Tensor, size: Sequence[int], patch: int
    ) -> None:
        """`size` is the latent's images, height and width."""
        self._library, self._settings, self._patch = library, settings, patch
        self._sigmas = sigmas[:-1].tolist()
        self._window = settings.blended_steps(len(self._sigmas), not sigmas[-1] > _FINISHED)
        if self._sigmas and not self._window:
            raise ErasureError(
                f"None of this run's {len(self._sigmas)} steps lies between start_percent {settings.start_percent} and "
                f"end_percent {settings.end_percent}, so nothing would be erased. Widen the window."
            )
        self._why: dict[Eraser, str] = {}
        self._filling: set[tuple[Eraser, int]] = set()
        """Concepts that turned out to fill an image."""
        self.trace = Trace(size, patch, len(self._window))

    def _step(self, sigma: float) -> int:
        """Samplers also call the model between two steps; such a call belongs to the earlier one."""
        return max(sum(level >= sigma * (1 - 1e-5) for level in self._sigmas) - 1, 0)

    def _placed(self, pick: Pick, place: Place) -> Pick:
        """A style has no place in the picture, and a target that fills it leaves none to the base."""
        return replace(pick, whole=pick.eraser.is_style or (pick.eraser, place.image) in self._filling)

    def denoise(self, model: Denoise, picks: Picks, places: Sequence[Place], sigma: Tensor) -> Tensor:
        step = self._step(float(sigma.max()))
        self._why |= {pick.eraser: pick.why for row in picks for pick in row}
        picks = [[self._placed(pick, place) for pick in row] for row, place in zip(picks, places, strict=True)]
        whole, masked = ([[pick for pick in row if pick.whole == side] for row in picks] for side in (True, False))
        local = [eraser for eraser in self._library if any(self._has(masked, eraser))]
        fast = self._settings.mode == "fast"
        if local and fast and step > self._window[-1]:
            return model(picks, _TOGETHER)

        base = model(_only(picks, lambda _: False), None)
        if step not in self._window:
            return base
        for eraser in dict.fromkeys(pick.eraser for row in whole for pick in row):
            active = torch.tensor(self._has(whole, eraser))
            self.trace.add((eraser.name,), step, active.view(-1, 1, 1, 1).expand(-1, 2, *base.shape[-2:]), places)
        if not local:
            return base

        groups = [local] if fast else [[one] for one in local]
        passes = [model(_only(picks, group.__contains__), _TOGETHER if fast else group[0].name) for group in groups]
        pushes = [0 if fast or group[0].lora else _MAPPER_PUSH for group in groups]
        branches = torch.stack([one + push * (one - base) for one, push in zip(passes, pushes, strict=True)])
        # The model gives x - sigma v, so differences of v are differences of that over sigma.
        owned = self._masks((branches - base) / sigma.view(-1, 1, 1, 1), groups, masked, places, step)
        return blend.blend(base, branches, owned)

    def _masks(
        self, differences: Tensor, groups: Sequence[Sequence[Eraser]], masked: Picks, places: Sequence[Place], step: int
    ) -> Tensor:
        """What each branch owns, from the differences of its velocity. They also go into the trace."""
        settings, (channels, height, width) = self._settings, differences.shape[2:]
        sure = [[pick for pick in row if not pick.doubtful] for row in masked]
        active, certain = (
            torch.tensor([self._has(picks, *group) for group in groups], device=differences.device)
            for picks in (masked, sure)
        )
        differences = differences * active[..., None, None, None]
        if not differences.isfinite().all():
            names = [one.name for group in groups for one in group]
            raise ErasureError(f"The branches for {names} are not finite. Lower their strength.")
        lengths, settled = blend.discrepancy(differences, self._patch), self._window[len(self._window) // _SETTLED]
        if settings.mode == "exact" and settings.branches == "auto" and step >= settled:
            for index, row in blend.fills_frame(lengths, channels * self._patch**2).nonzero().tolist():
                self._filling |= {(one, places[row].image) for one in groups[index] if one.lora}
        tokens = blend.tiered_masks(lengths, active & ~certain, settings.threshold, settings.mask)
        both = torch.stack([tokens, blend.masks(lengths, settings.threshold, "continuous")], 2)
        both = blend.to_latent(both, self._patch, height, width)
        for group, masks in zip(groups, both.cpu(), strict=True):
            self.trace.add(tuple(one.name for one in group), step, masks, places)
        return both[:, :, 0]

    @staticmethod
    def _has(picks: Picks, *erasers: Eraser) -> list[bool]:
        return [any(pick.eraser in erasers for pick in row) for row in picks]

    def report(self) -> dict[str, Any]:
        picked = [eraser for eraser in self._library if eraser in self._why]
        missed = [eraser.name for eraser in picked if not eraser.is_style and (eraser.name,) not in self.trace.masks]
        if missed and self._settings.mode == "exact":
            raise ErasureError(
                f"The prompt with {missed} acts only outside Mosaic's window, so it was not erased. "
                "Set start_percent to 0 and end_percent to 1, or use MapRoute."
            )
        return {
            "erased": [eraser.name for eraser in picked],
            "branches": [*map(list, self.trace.masks)],
            "why": {eraser.name: self._why[eraser] for eraser in picked},
            "mode": self._settings.mode,
            "steps": len(self._sigmas),
            "blended_steps": len(self._window) if self.trace.masks else 0,
            "loaded": len(self._library),
        }
