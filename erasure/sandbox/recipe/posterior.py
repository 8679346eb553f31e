"""The mean of all the pictures that a noisy picture could have come from.

It has the same expectation as the one picture that was noised, and far less variance at high noise, where the layout
is decided. As the regression target it lets the model learn layouts in minutes.
"""

from collections.abc import Sequence
from itertools import permutations

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from ..scenes import CELL, Scene, pose


def posterior_mean(noisy: Tensor, sigma: Tensor, backgrounds: Tensor, scenes: Sequence[Scene]) -> Tensor:
    """Average the clean pictures of every layout, each by how well it explains the noisy one. Values are -1 to 1."""
    rows = noisy.shape[2] // CELL
    split = "b c (row h) (column w) -> b (row column) c h w"
    noisy, backgrounds = (rearrange(part, split, h=CELL, w=CELL) for part in (noisy, backgrounds))
    cells = noisy.shape[1]

    layers = torch.zeros(len(scenes), cells, 4, CELL, CELL)  # a spare cell holds a transparent thing
    for row, scene in zip(layers, scenes, strict=True):
        for slot, name in enumerate(scene.things):
            row[slot] = pose(name, scene.style)
    colours, opacity = layers[:, :, None].split(3, dim=3)
    change = (opacity * (colours * 2 - 1 - backgrounds[:, None])).flatten(3)  # [batch, thing, cell, pixel]

    rest = (noisy - (1 - sigma[..., None]) * backgrounds).flatten(2)[:, None]
    signal = (1 - sigma) * change
    evidence = (signal * (rest - signal / 2) / sigma**2).sum(-1)

    layouts = functional.one_hot(torch.tensor(list(permutations(range(cells))))).float()  # [layout, thing, cell]
    chances = torch.einsum("btc,ltc->bl", evidence, layouts).softmax(-1)
    weights = torch.einsum("bl,ltc->btc", chances, layouts)
    mean = backgrounds + (weights[..., None] * change).sum(1).view_as(backgrounds)
    return rearrange(mean, "b (row column) c h w -> b c (row h) (column w)", row=rows)
