"""What an erasure LoRA learns from: the base model's own trajectories, sampled once, before any LoRA is on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import cycle, pairwise
from random import Random
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..concepts.spellings import spellings
from ..progress import Tick

TRAJECTORY_STEPS = 8

Prompt = dict[str, Any]


class Flux(Protocol):
    """What training needs of the host's model."""

    name: str
    device: torch.device

    def layer_sizes(self, pattern: str) -> dict[str, tuple[int, int]]:
        """Outputs and inputs of each layer whose diffusers name is `pattern` with a block's number in it."""

    def latent_shape(self, width: int, height: int) -> tuple[int, ...]: ...

    def sigmas(self, steps: int) -> Tensor: ...

    def encode(self, text: str) -> Prompt: ...

    def loaded(self) -> AbstractContextManager[None]:
        """Inside it the model is on its device and can be differentiated. Encode before, so that both need not fit."""

    def velocity(self, x: Tensor, sigma: Tensor, prompt: Prompt) -> Tensor: ...

    def wearing(self, tensors: Mapping[str, Tensor]) -> AbstractContextManager[None]: ...


class Scene(NamedTuple):
    """A scene with the concept, with its replacement, and with something else that must stay."""

    named: Prompt
    replaced: Prompt
    other: Prompt


@dataclass(frozen=True)
class Lesson:
    """The base model's velocities at one point of a trajectory."""

    scene: Scene
    x: Tensor
    sigma: Tensor
    named: Tensor
    replaced: Tensor
    other: Tensor


def encode_scenes(flux: Flux, concept: Concept, count: int, rng: Random) -> list[Scene]:
    """The name takes every other scene. The aliases come next, and then the other spellings."""
    forms = spellings(concept)
    rest = [*concept.aliases, *rng.sample(list(forms), len(forms))]
    names = cycle([form for other in rest for form in (concept.name, other)])
    others = [*sentences.neighbours(concept, rng), *sentences.without(concept, words.SUBJECTS)]
    scenes = []
    for scene, name in zip(sentences.scenes(concept, count, rng), names, strict=False):
        other = rng.choice(concept.keep if concept.keep and rng.random() < 0.5 else others)
        texts = (sentences.fill(scene, phrase) for phrase in (name, forms[name], other))
        scenes.append(Scene(*map(flux.encode, texts)))
    return scenes


def lessons(flux: Flux, scenes: Sequence[Scene], shape: Sequence[int], seed: int, tick: Tick) -> Iterator[Lesson]:
    """Half the trajectories draw the concept and half its replacement, as an image that is being erased does."""
    generator = torch.Generator().manual_seed(seed)
    for index, scene in enumerate(scenes):
        x = torch.randn(tuple(shape), generator=generator)
        for sigma, following in pairwise(flux.sigmas(TRAJECTORY_STEPS)):
            named, replaced, other = (flux.velocity(x, sigma, prompt).cpu() for prompt in scene)
            yield Lesson(scene, x, sigma, named, replaced, other)
            x = x + (following - sigma) * (replaced if index // 2 % 2 else named)
            tick()
