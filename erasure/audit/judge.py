"""What a judge is, and the one thing that no judge is trusted with: noticing that a picture is ruined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

Verdict = Literal["present", "absent", "unsure", "ruined"]
"""Only "absent" counts as erased."""
Subject = tuple[str, ...]
"""A thing to look for: its name, and then its aliases. A style's names end in STYLE."""
STYLE = " style"

_FLAT = 0.01
_NOISE = 0.7


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    score: float | None = None
    """On the judge's own scale. Higher is more like the subject."""
    region: Tensor | None = None
    """Where it is, [height, width], if the judge can tell."""


class Judge(Protocol):
    name: str

    def lacks(self, subject: Subject) -> str:
        """What it would need in order to look for the subject. Empty if it can."""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        """In one image, [height, width, 3] from 0 to 1."""


def graded(score: float, present: float, absent: float, region: Tensor | None = None) -> Finding:
    """Between the two thresholds, and for a score that is no number, the verdict is "unsure"."""
    return Finding("present" if score >= present else "absent" if score < absent else "unsure", score, region)


def is_ruined(image: Tensor) -> bool:
    """Not finite, blank, or noise, in which neighbouring pixels differ almost as much as any two."""
    spread = float(image.flatten(0, 1).var(0).sum())
    return not spread > _FLAT**2 or float(image.diff(dim=1).square().mean((0, 1)).sum()) > 2 * _NOISE * spread
