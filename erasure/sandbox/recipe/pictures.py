"""Freshly painted and noised training pictures, with the clean picture that the model should predict for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from ..autoencoder import pack
from ..scenes import Scene, paint, random_backdrop
from ..vocabulary import THINGS
from .posterior import posterior_mean

_MENDED_ABOVE = 0.72
"""Above this noise level, a sampler can still change which things a picture has."""


@dataclass(frozen=True)
class Pictures:
    """A batch of latents [batch, 16, height, width], and their noise levels [batch, 1, 1, 1]."""

    noisy: Tensor
    sigma: Tensor
    clean: Tensor

    def velocity_towards(self, clean: Tensor) -> Tensor:
        return (self.noisy - clean) / self.sigma


def _mistaken(scene: Scene, cells: int, rng: Random) -> Scene:
    """Return the scene as a sampler gets it wrong: a thing is missing, is there twice, or was never asked for."""
    things = rng.sample(scene.things, len(scene.things))
    if things and (len(things) == cells or rng.random() < 0.7):
        things.pop()
    if rng.random() < 0.75:
        things.append(rng.choice(things if things and rng.random() < 0.7 else list(THINGS)))
    return replace(scene, things=tuple(things))


def noised_pictures(
    scenes: Sequence[Scene], grid: tuple[int, int], unprompted: Tensor, mistakes: float, rng: Random
) -> Pictures:
    """Paint each scene on a grid of (rows, columns) cells, and add noise.

    Noised true pictures never show a wrong layout, so from them alone a model cannot learn to mend one. Therefore the
    share `mistakes` of the very noisy pictures start from a wrong layout, except where `unprompted` [batch] is true.
    """
    size = len(scenes)
    backgrounds = [random_backdrop(scene, rng, *grid) for scene in scenes]
    pictures = torch.stack([paint(*pair, rng) for pair in zip(scenes, backgrounds, strict=True)]) * 2 - 1
    even = (torch.randperm(size) + torch.rand(size)) / size
    sigma = (4.5 * even / (1 + 3.5 * even)).clamp(0.03, 1).view(-1, 1, 1, 1)  # half of them are above 0.82
    for index, scene in enumerate(scenes):
        mendable = sigma[index] > _MENDED_ABOVE and not (scene.close_up or unprompted[index])
        if mistakes and mendable and rng.random() < mistakes:
            wrong = paint(_mistaken(scene, grid[0] * grid[1], rng), backgrounds[index], rng)
            pictures[index].lerp_(wrong * 2 - 1, rng.uniform(0.6, 1))
    noisy = (1 - sigma) * pictures + sigma * torch.randn_like(pictures)
    mean = posterior_mean(noisy, sigma, torch.stack(backgrounds) * 2 - 1, scenes)
    clean = torch.where(torch.tensor([scene.close_up for scene in scenes]).view(-1, 1, 1, 1), pictures, mean)
    return Pictures(pack(noisy), sigma, pack(clean))
