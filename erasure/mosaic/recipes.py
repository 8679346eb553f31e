"""The two ways to train an erasure LoRA: this pack's, and the paper's."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..concepts.spellings import spellings
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import Examples, encode_mention
from ..routing.probes import whitened
from . import losses
from .lessons import Lesson, Scene
from .model import Flux

_TEXT_STREAM = "transformer.transformer_blocks.{{}}.attn.add_{}_proj"
_ENTRANCE = "transformer.context_embedder"
_PAPER_WIDTH = 3072
"""FLUX.1's, at which the paper chose its learning rate."""

Weights = dict[str, Tensor]
"""In diffusers' naming, with alpha equal to the rank, which is what every loader assumes of a file without one."""


class Term(NamedTuple):
    name: str
    loss: Tensor
    unit: float = 1.0
    """Lessons differ a hundredfold in how hard they are, so a curve shows the loss as a share of the base model's."""


def text_stream(flux: Flux, letters: str, rank: int, seed: int) -> tuple[Weights, dict[str, float]]:
    generator, weights = torch.Generator().manual_seed(seed), {}
    rates: dict[str, float] = {}
    for letter in letters:
        for stem, (outputs, inputs) in flux.layer_sizes(_TEXT_STREAM.format(letter)).items():
            weights[f"{stem}.lora_A.weight"] = torch.randn(rank, inputs, generator=generator) / rank
            weights[f"{stem}.lora_B.weight"] = torch.zeros(outputs, rank)
            # A step of Adam moves a layer's output in proportion to the root of its width.
            rates |= {f"{stem}.lora_{half}.weight": math.sqrt(_PAPER_WIDTH / inputs) for half in "AB"}
    return weights, rates


class InScenes:
    """Erase among other things, and hold the same scenes with something else in the concept's place to the base."""

    STEPS = 130
    LEAST_MOVED = 0.5
    _ETA = 1.5
    _HOLD = 2.0
    _ENTRANCE_RATE = 20.0

    def __init__(
        self, flux: Flux, encoder: CachedEncoder, concept: Concept, examples: Examples, count: int, rng: Random
    ) -> None:
        """The name takes every other scene. The aliases come next, and then the other spellings."""
        self._flux, self._examples, self._scale = flux, examples, encoder.normaliser.scale
        forms = list(spellings(concept))
        names = cycle(
            [form for other in (*concept.aliases, *rng.sample(forms, len(forms))) for form in (concept.name, other)]
        )
        usual = words.LOOKS if concept.kind == "style" else words.SUBJECTS
        others = [*sentences.namesakes(concept, rng), *concept.keep, *sentences.without(concept, usual)]
        self.scenes = []
        for scene, name in zip(sentences.scenes(concept, count, rng), names, strict=False):
            other = rng.choice(concept.keep if concept.keep and rng.random() < 0.5 else others)
            self.scenes.append(Scene(*(flux.encode(sentences.fill(scene, phrase)) for phrase in (name, "", other))))

    @staticmethod
    def draws_concept(index: int) -> bool:
        """Half of the trajectories do not, like an image that is being erased."""
        return index // 2 % 2 == 0

    def _detectors(self, rank: int) -> Tensor:
        """Readings that answer to the concept's rows and to no other text. They come from the encoder alone."""
        own = torch.cat([mention.phrase(0) for mention in self._examples.mentions])
        kept = torch.cat([one.hidden_states for one in self._examples.retain_set]) * self._scale
        readings = whitened(own * self._scale, kept, 0.1 * float(kept.square().mean(1).sum())) * self._scale
        best = torch.linalg.eigh(own @ readings.T)[1].flip(1)[:, :rank].T @ readings
        answers = (own @ best.T).square().mean(0).sqrt()
        best = best * (self._flux.embed(own).square().mean() / (answers * answers[0]).clamp(min=1e-20)).sqrt()[:, None]
        return functional.pad(best, (0, 0, 0, rank - len(best)))

    def start(self, rank: int, seed: int) -> tuple[Weights, dict[str, float]]:
        """The first weights, and for those that are trained their multiple of the learning rate.

        Queries and keys can only make the image overlook the concept; values can turn it away. The fixed detectors at
        the text's entrance act on the concept's own rows only, so that LoRAs can be on together.
        """
        weights, rates = text_stream(self._flux, "qkv", rank, seed)
        ((outputs, _),) = self._flux.layer_sizes(_ENTRANCE).values()
        up = f"{_ENTRANCE}.lora_B.weight"
        weights |= {f"{_ENTRANCE}.lora_A.weight": self._detectors(rank), up: torch.zeros(outputs, rank)}
        return weights, rates | {up: self._ENTRANCE_RATE}

    def losses(self, pool: Sequence[Lesson], step: int, rng: Random) -> Iterator[Term]:
        one = rng.choice(pool)
        velocity = self._flux.velocity(one.x, one.sigma, one.scene.named)
        yield Term("erase", losses.erasure(velocity, one, self._ETA), float(losses.erasure(one.named, one, self._ETA)))
        one = rng.choice(pool)
        velocity = self._flux.velocity(one.x, one.sigma, one.scene.other)
        yield Term("preserve", self._HOLD * functional.mse_loss(velocity, one.other.to(velocity)))


class AsPublished:
    """The concept alone, on queries and keys, in steps that alternate. The teacher is frozen, as the paper means it."""

    STEPS = 200
    LEAST_MOVED = 0.1
    """It is there to be compared with, so its weak results are saved too."""
    _ETA = 1.0
    _IRRELEVANT = 3

    def __init__(
        self, flux: Flux, encoder: CachedEncoder, concept: Concept, examples: Examples, count: int, rng: Random
    ) -> None:
        """The first alias stands for WordNet's synonym, and everyday words for the LLM's irrelevant concepts."""
        self._flux = flux
        synonym = (*concept.aliases, concept.name.swapcase())[0]
        irrelevant = rng.sample(sentences.without(concept, words.NOUNS), self._IRRELEVANT)
        self._phrases = [
            (flux.encode(phrase), slice((slot := encode_mention(encoder, "{}", phrase).slots[0]).start, slot.stop))
            for phrase in (synonym, concept.name, *irrelevant)
        ]
        named, replaced = self._phrases[1][0], flux.encode(concept.stand_in)
        self.scenes = [Scene(named, replaced, self._phrases[2 + index % self._IRRELEVANT][0]) for index in range(count)]

    @staticmethod
    def draws_concept(index: int) -> bool:
        return True

    def start(self, rank: int, seed: int) -> tuple[Weights, dict[str, float]]:
        return text_stream(self._flux, "qk", rank, seed)

    def losses(self, pool: Sequence[Lesson], step: int, rng: Random) -> Iterator[Term]:
        one = rng.choice(pool)
        if step % 2 == 0:
            velocity, weights = self._flux.attend(one.x, one.sigma, *self._phrases[1])
            loss = losses.erasure(velocity, one, self._ETA) + 0.001 * losses.attention(weights)
            yield Term("erase", loss, float(losses.erasure(one.named, one, self._ETA)))
            return
        noise = torch.randn(one.x.shape, generator=torch.Generator().manual_seed(rng.getrandbits(32)))
        passes = [self._flux.attend(one.image.lerp(noise, one.sigma), one.sigma, *phrase) for phrase in self._phrases]
        synonym, concept, *irrelevant = (weights for _, weights in passes)
        drawing = losses.reconstruction(passes[1][0], noise, one.image)
        yield Term("preserve", 0.1 * (drawing + losses.contrast(synonym, concept, irrelevant)))


Recipe = InScenes | AsPublished
RECIPES: dict[str, type[Recipe]] = {"scenes": InScenes, "paper": AsPublished}
