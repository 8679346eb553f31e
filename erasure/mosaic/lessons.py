"""What an erasure LoRA learns from: the base model's own trajectories, sampled once, before any LoRA is on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ..reporting.progress import Tick
from .model import Flux, Prompt

STEPS = 8


class Scene(NamedTuple):
    """A prompt with the concept, without it, and with something else that must stay."""

    named: Prompt
    without: Prompt
    other: Prompt


@dataclass(frozen=True)
class Trajectory:
    latents: Tensor
    """From the noise to the image, [STEPS + 1, *latent]."""
    sigmas: Tensor
    velocities: Tensor
    """The base model's, for each step and each of the scene's prompts. [STEPS, 3, *latent]"""
    features: Tensor
    """What the model makes of each prompt at the first step. [3, width]"""


class Lesson(NamedTuple):
    """One point of a trajectory."""

    scene: Scene
    x: Tensor
    sigma: Tensor
    named: Tensor
    without: Tensor
    other: Tensor
    image: Tensor
    """Where the trajectory ends."""


def sample(flux: Flux, scene: Scene, shape: Sequence[int], seed: int, draw_concept: bool, tick: Tick) -> Trajectory:
    latents, sigmas = [torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))], flux.sigmas(STEPS)
    first, features = zip(*(flux.look(latents[0], prompt) for prompt in scene), strict=True)
    velocities: list[Tensor] = []
    for sigma, following in pairwise(sigmas):
        now = [flux.velocity(latents[-1], sigma, prompt).cpu() for prompt in scene] if velocities else [*first]
        velocities.append(torch.stack(now))
        latents.append(latents[-1] + (following - sigma) * now[0 if draw_concept else 1])
        tick()
    return Trajectory(torch.stack(latents), sigmas, torch.stack(velocities), torch.stack(features))


def lessons(scene: Scene, trajectory: Trajectory) -> list[Lesson]:
    points = zip(trajectory.latents, trajectory.sigmas, trajectory.velocities, strict=False)
    return [Lesson(scene, x, sigma, three[0], three[1], three[2], trajectory.latents[-1]) for x, sigma, three in points]
