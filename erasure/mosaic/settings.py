"""What a user can set on the Mosaic nodes and on the node that trains LoRAs."""

from dataclasses import dataclass
from typing import Any

from ..reporting.errors import ErasureError
from .blend import MASKS
from .tuning import TRAINING

MODES = ("fast", "exact")
BRANCHES = ("auto", "all")


@dataclass(frozen=True)
class MosaicSettings:
    """The Mosaic nodes' inputs of the same names. The threshold and the window are the paper's."""

    mode: str = "fast"
    branches: str = "auto"
    threshold: float = 0.5
    start_percent: float = 0.0
    end_percent: float = 0.78
    mask: str = "published"

    def __post_init__(self) -> None:
        if self.mode not in MODES or self.branches not in BRANCHES or self.mask not in MASKS:
            raise ErasureError(f"mode must be one of {MODES}, branches one of {BRANCHES}, and mask one of {MASKS}.")
        if not 0 < self.threshold < 1:
            raise ErasureError(f"threshold is {self.threshold}; it must lie between 0 and 1.")

    @property
    def is_fast(self) -> bool:
        return self.mode == "fast"


@dataclass(frozen=True)
class LoraSettings:
    """The training node's inputs, as a LoRA's file records them. The rank, the rate and the size are the paper's."""

    steps: int = TRAINING.steps
    rank: int = 8
    learning_rate: float = 1e-3
    width: int = 512
    height: int = 512
    seed: int = 0
    recipe: str = "scenes"

    def inputs(self) -> dict[str, Any]:
        """Return those settings that a workflow must give the training node."""
        return {name: getattr(self, name) for name in ("steps", "rank", "learning_rate", "width", "height")}
