"""The erasure LoRA as Mosaic's section 4.1 trains it, with the frozen teacher that the paper means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..mosaic.model import TextInputs, TrainableModel
from ..mosaic.recipe import InitialLora, Loss, erasure_loss, text_attention_lora
from ..mosaic.teacher import Scene, TeacherSample
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import Examples
from ..routing.mentions import encode_mention


@dataclass(frozen=True)
class PaperLoraTuning:
    """The recipe's constants. All but the last are those of the authors' code."""

    steps: int = 200
    eta: float = 1.0
    attention_weight: float = 0.001
    preserve_weight: float = 0.1
    temperature: float = 0.07
    irrelevant_concepts: int = 3
    least_erased: float = 0.1
    """The final check is lenient: this recipe is there to be compared with, so its weak results are saved too."""


PAPER_LORA = PaperLoraTuning()


def attention_loss(attention: Tensor) -> Tensor:
    """Sum up the attention [heads, queries, tokens] that the concept's tokens attract."""
    return attention.norm(dim=0).sum()


def reconstruction_loss(velocity: Tensor, noise: Tensor, image: Tensor) -> Tensor:
    """Compute the flow-matching loss on an image of the concept. All three are [1, channels, height, width]."""
    return functional.mse_loss(velocity, (noise - image).to(velocity))


def contrastive_loss(synonym: Tensor, concept: Tensor, irrelevant: Sequence[Tensor]) -> Tensor:
    """Compute the reverse self-contrastive loss, from the attention [heads, queries, tokens] on each phrase.

    It moves a synonym's attention away from the concept's, and towards that of irrelevant concepts.
    """
    anchor, *others = (attention.mean(2).flatten() for attention in (synonym, concept, *irrelevant))
    similarities = functional.cosine_similarity(anchor[None], torch.stack(others))
    return (similarities / PAPER_LORA.temperature).log_softmax(0)[0]


class _Phrase(NamedTuple):
    """A prompt that consists of one phrase, and that phrase's span among its tokens."""

    text: str
    inputs: TextInputs
    span: slice


class PaperRecipe:
    """Trains the text's queries and keys on the concept alone, in steps that erase and preserve by turns.

    The concept's first alias stands for WordNet's synonym, and everyday words for the language model's irrelevant
    concepts.
    """

    least_erased = PAPER_LORA.least_erased

    def __init__(self, model: TrainableModel, encoder: CachedEncoder, concept: Concept, examples: Examples) -> None:
        self._model, self._encoder, self._concept = model, encoder, concept
        name, *aliases = concept.prompt_names
        self._named = self._phrase(name)
        self._synonym = self._phrase(aliases[0] if aliases else name.swapcase())
        nouns = Random(concept.name).sample(sentences.without(concept, words.NOUNS), PAPER_LORA.irrelevant_concepts)
        self._irrelevant = [self._phrase(noun) for noun in nouns]

    def _phrase(self, text: str) -> _Phrase:
        slot = encode_mention(self._encoder, "{}", text).first_spans[0]
        return _Phrase(text, self._model.encode(text), slice(slot.start, slot.stop))

    def scenes(self, count: int, seed: int) -> list[Scene]:
        """Return scenes of the concept alone. As in the authors' code, the prompt without it is its replacement."""
        replacement = self._concept.stand_in
        without = self._model.encode(replacement)
        scenes = []
        for index in range(count):
            other = self._irrelevant[index % len(self._irrelevant)]
            texts = self._named.text, replacement, other.text
            scenes.append(Scene(texts, self._named.inputs, without, other.inputs, draws_concept=True))
        return scenes

    def initial_lora(self, rank: int, seed: int) -> InitialLora:
        """Create a LoRA on the text's queries and keys."""
        return text_attention_lora(self._model, "qk", rank, seed)

    def losses(self, samples: Sequence[TeacherSample], step: int, rng: Random) -> Iterator[Loss]:
        """Yield the erasing losses on even steps, and the preserving ones on odd steps."""
        sample = rng.choice(samples)
        yield self._erase(sample) if step % 2 == 0 else self._preserve(sample, rng)

    def _run(self, x: Tensor, sigma: Tensor, phrase: _Phrase) -> tuple[Tensor, Tensor]:
        return self._model.velocity_and_attention(x, sigma, phrase.inputs, phrase.span)

    def _erase(self, sample: TeacherSample) -> Loss:
        velocity, attention = self._run(sample.x, sample.sigma, self._named)
        loss = erasure_loss(velocity, sample, PAPER_LORA.eta)
        return loss._replace(value=loss.value + PAPER_LORA.attention_weight * attention_loss(attention))

    def _preserve(self, sample: TeacherSample, rng: Random) -> Loss:
        noise = torch.randn(sample.x.shape, generator=torch.Generator().manual_seed(rng.getrandbits(32)))
        x = sample.image.lerp(noise, sample.sigma)
        velocity, concept = self._run(x, sample.sigma, self._named)
        _, synonym = self._run(x, sample.sigma, self._synonym)
        irrelevant = [self._run(x, sample.sigma, phrase)[1] for phrase in self._irrelevant]
        total = reconstruction_loss(velocity, noise, sample.image) + contrastive_loss(synonym, concept, irrelevant)
        return Loss("preserve", PAPER_LORA.preserve_weight * total)
