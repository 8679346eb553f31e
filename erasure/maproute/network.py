"""The Mapper's network (MapRoute, section 3.1)."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def hidden_width(width: int) -> int:
    """224 for CLIP, 512 for T5-XXL, and still under a thousand for FLUX.2's 15,360 channels."""
    return 32 * max(round(math.sqrt(width) / 4), 4)


class Network(nn.Module):
    """x + MLP(x), row by row. It starts as the exact identity, which is all that the paper's first stage seeks.

    It scales with its input, so zeroed rows stay zero and a multiplied prompt is mapped like the plain one.
    """

    scale: Tensor

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), last := nn.Linear(hidden, width)
        )
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.register_buffer("scale", torch.ones(width))

    def unit(self, rows: Tensor) -> Tensor:
        """What counts as 1 in each channel of each row."""
        return (rows * self.scale).square().mean(-1, keepdim=True).sqrt().clamp(min=1e-20) / self.scale

    def forward(self, rows: Tensor) -> Tensor:
        unit = self.unit(rows)
        return rows + unit * self.net(rows / unit) * rows.any(-1, keepdim=True)


class PaperNetwork(nn.Module):
    """x + LayerNorm(MLP(x)), with the layers where the authors' checkpoints have them."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Dropout(0.1),
            nn.Linear(hidden, hidden), nn.GELU(), nn.Dropout(0.1),
            nn.Linear(hidden, width), nn.LayerNorm(width),
        )  # fmt: skip

    def forward(self, rows: Tensor) -> Tensor:
        return rows + self.net(rows) * rows.any(-1, keepdim=True)


def from_weights(kind: Callable[[int, int], Module], weights: Mapping[str, Tensor]) -> Module:
    hidden, width = weights["net.0.weight"].shape
    with torch.device("meta"):
        network = kind(width, hidden)
    network.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
    return network.requires_grad_(False).eval()


def width_of(network: nn.Module) -> int:
    return network.get_parameter("net.0.weight").shape[1]
