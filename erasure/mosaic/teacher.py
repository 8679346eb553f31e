"""What an erasure LoRA learns from: the frozen model's own trajectories, sampled once, before any LoRA is attached."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ..reporting.progress import Tick
from .model import TextInputs, TrainableModel
from .tuning import TRAINING


@dataclass(frozen=True)
class Scene:
    """One prompt in three versions: with the concept, without it, and with another thing in its place."""

    texts: tuple[str, str, str]
    named: TextInputs
    without: TextInputs
    other: TextInputs
    draws_concept: bool
    """Whether the scene's trajectory follows the version with the concept, or else the one without."""


@dataclass(frozen=True)
class Trajectory:
    """The frozen model's way from noise to an image of one scene. `latent` is [1, channels, height, width]."""

    latents: Tensor
    """[steps + 1, *latent]"""
    sigmas: Tensor
    """[steps + 1]"""
    velocities: Tensor
    """The velocity at each step under each of the scene's three prompts, [steps, 3, *latent]."""
    features: Tensor
    """The model's features at the first step under each of the three prompts, [3, model width]."""


@dataclass(frozen=True)
class TeacherSample:
    """One step of a trajectory: the noisy latent `x`, and the frozen model's velocity there under each prompt."""

    scene: Scene
    x: Tensor
    sigma: Tensor
    named: Tensor
    without: Tensor
    other: Tensor
    image: Tensor
    """The clean latent at which the trajectory ends."""


def sample_trajectory(model: TrainableModel, scene: Scene, shape: Sequence[int], seed: int, tick: Tick) -> Trajectory:
    """Sample the scene with Euler steps, and record at each step the velocities of all three prompts."""
    prompts = (scene.named, scene.without, scene.other)
    sigmas = model.sigmas(TRAINING.teacher_steps)
    latents = [torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))]
    first_passes = [model.probe_pass(latents[0], prompt) for prompt in prompts]
    velocities = []
    for step, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        if step == 0:
            named, without, other = (one.velocity for one in first_passes)
        else:
            named, without, other = (model.velocity(latents[-1], sigma, prompt).cpu() for prompt in prompts)
        velocities.append(torch.stack([named, without, other]))
        followed = named if scene.draws_concept else without
        latents.append(latents[-1] + (next_sigma - sigma) * followed)
        tick()
    features = torch.stack([one.features for one in first_passes])
    return Trajectory(torch.stack(latents), sigmas, torch.stack(velocities), features)


def teacher_samples(scene: Scene, trajectory: Trajectory) -> list[TeacherSample]:
    """Split a trajectory into its steps, from the noisiest on."""
    image = trajectory.latents[-1]
    return [
        TeacherSample(scene, trajectory.latents[step], trajectory.sigmas[step], named, without, other, image)
        for step, (named, without, other) in enumerate(trajectory.velocities)
    ]
