"""What a picture shows, and the code that paints it."""

from dataclasses import dataclass
from functools import cache
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from .sprites import SIZE, sprite
from .vocabulary import PLACES, PLAIN, STYLES, THINGS

DOT = 4
"""Image pixels along one side of an art pixel. Sizes in this module count art pixels."""
CELL = 16
"""A picture is a grid of cells, each with room for one sprite."""
CLOSE_UP_ZOOM = 3
CLOSE_UP_SIDE = 2 * CELL
HORIZONS = (4, 8)
TINT = 0.04


@dataclass(frozen=True)
class Scene:
    """The things, place and style that a prompt asks for. Whatever it leaves open is left to chance."""

    things: tuple[str, ...]
    place: str | None = None
    style: str = PLAIN
    close_up: bool = False


def styled(colours: Tensor, style: str) -> Tensor:
    """Apply a style's colour map to colours of the shape [3, H, W]."""
    black, primaries = (torch.tensor(part).float() for part in (STYLES[style].black, STYLES[style].primaries))
    return torch.einsum("ihw,io->ohw", colours, primaries) + black[:, None, None]


def backdrop(place: str, horizon: int, height: int, width: int) -> Tensor:
    """Paint a place's sky above the row `horizon` and its ground below, as [3, height, width]."""
    rows = [PLACES[place].sky] * horizon + [PLACES[place].ground] * (height - horizon)
    return torch.tensor(rows).T[:, :, None].repeat(1, 1, width)


def close_up(layer: Tensor) -> Tensor:
    """Enlarge a sprite's colours or opacity until it overflows the frame, and crop it to the frame."""
    crop = (SIZE * CLOSE_UP_ZOOM - CLOSE_UP_SIDE) // 2
    large = layer.repeat_interleave(CLOSE_UP_ZOOM, -1).repeat_interleave(CLOSE_UP_ZOOM, -2)
    return large[..., crop:-crop, crop:-crop]


def random_backdrop(scene: Scene, rng: Random, rows: int = 2, columns: int = 2) -> Tensor:
    """Paint the scene without its things, as [3, rows * CELL, columns * CELL] in 0..1."""
    plain = backdrop(scene.place or rng.choice(list(PLACES)), rng.choice(HORIZONS), rows * CELL, columns * CELL)
    tint = torch.tensor([rng.uniform(-TINT, TINT) for _ in range(3)])
    return styled(plain + tint[:, None, None], scene.style)


@cache
def pose(name: str, style: str) -> Tensor:
    """Return a sprite in the corner of a cell that it always takes, as [colours and opacity, CELL, CELL]."""
    colours, opaque = sprite(name)
    gap = CELL - SIZE
    top, left = (gap * side for side in divmod(list(THINGS).index(name) % 4, 2))
    return functional.pad(torch.cat([styled(colours, style), opaque[None]]), (left, gap - left, top, gap - top))


def paint(scene: Scene, background: Tensor, rng: Random) -> Tensor:
    """Paint the scene's things on a background, each in a cell of its own."""
    if scene.close_up:
        colours, opaque = sprite(scene.things[0])
        return torch.where(close_up(opaque), close_up(styled(colours, scene.style)), background)
    picture = background.clone()
    cells = [cell for row in picture.split(CELL, 1) for cell in row.split(CELL, 2)]
    for name, cell in zip(scene.things, rng.sample(cells, len(scene.things)), strict=True):
        cell.lerp_(*pose(name, scene.style).split(3))
    return picture
