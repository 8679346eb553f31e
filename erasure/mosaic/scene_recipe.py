"""This pack's recipe for an erasure LoRA."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..concepts.spellings import spellings
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import Examples
from ..routing.probes import whitened
from .model import TrainableModel
from .recipe import InitialLora, Loss, erasure_loss, text_attention_lora
from .teacher import Scene, TeacherSample
from .tuning import TRAINING

TEXT_INPUT_LAYER = "transformer.context_embedder"


class SceneRecipe:
    """Erases the concept from scenes with other things, and holds those scenes to the frozen model when another thing
    stands in the concept's place.
    """

    least_erased = TRAINING.least_erased

    def __init__(self, model: TrainableModel, encoder: CachedEncoder, concept: Concept, examples: Examples) -> None:
        self._model, self._concept, self._examples = model, concept, examples
        self._channel_scale = encoder.normaliser.channel_scale

    def _names(self, rng: Random) -> Iterator[str]:
        """Yield what to call the concept in each scene: every other time its name, and else an alias or a spelling."""
        forms = list(spellings(self._concept))
        rng.shuffle(forms)
        name, *aliases = self._concept.prompt_names
        for form in cycle([*aliases, *forms]):
            yield name
            yield form

    def _others(self, rng: Random) -> Iterator[str]:
        """Yield what to put in the concept's place in each scene. The LoRA must leave these alone."""
        concept = self._concept
        everyday = words.LOOKS if concept.kind == "style" else words.SUBJECTS
        candidates = [*sentences.namesakes(concept, rng), *concept.keep, *sentences.without(concept, everyday)]
        while True:
            if concept.keep and rng.random() < TRAINING.keep_share:
                yield rng.choice(concept.keep)
            else:
                yield rng.choice(candidates)

    def scenes(self, count: int, seed: int) -> list[Scene]:
        """Encode `count` scenes. Half of their trajectories lack the concept, as an image does while it is erased."""
        frames = sentences.scenes(self._concept, count, Random(f"{seed} scenes"))
        names, others = self._names(Random(f"{seed} names")), self._others(Random(f"{seed} others"))
        scenes = []
        for index, frame in enumerate(frames):
            texts = sentences.fill(frame, next(names)), sentences.fill(frame, ""), sentences.fill(frame, next(others))
            named, without, other = map(self._model.encode, texts)
            # Pairs alternate, so that the name and the other forms each get trajectories of both kinds.
            scenes.append(Scene(texts, named, without, other, draws_concept=index % 4 < 2))
        return scenes

    def _detectors(self, rank: int) -> Tensor:
        """Find directions [rank, encoder width] that respond to the concept's tokens and to no other text."""
        scale = self._channel_scale
        concept_tokens = torch.cat([mention.phrase(0) for mention in self._examples.mentions])
        retained = torch.cat([one.hidden_states for one in self._examples.retain_set]) * scale
        ridge = TRAINING.detector_ridge * float(retained.square().mean(1).sum())
        per_token = whitened(concept_tokens * scale, retained, ridge) * scale

        _, mixtures = torch.linalg.eigh(concept_tokens @ per_token.T)
        strongest = mixtures.flip(1)[:, :rank].T @ per_token

        # The first detector's response is scaled to the size of the layer's own output, and the weaker ones' to less.
        responses = (concept_tokens @ strongest.T).square().mean(0).sqrt()
        output_power = self._model.embed_text(concept_tokens).square().mean()
        gains = (output_power / (responses * responses[0]).clamp(min=1e-20)).sqrt()
        return functional.pad(strongest * gains[:, None], (0, 0, 0, rank - len(strongest)))

    def initial_lora(self, rank: int, seed: int) -> InitialLora:
        """Create a LoRA on the text's queries, keys and values, and on the text's input layer.

        Queries and keys can only make the image overlook the concept; values can turn it away. In the input layer, the
        down matrix holds fixed detectors of the concept's tokens, so that several LoRAs do not disturb each other.
        """
        lora = text_attention_lora(self._model, "qkv", rank, seed)
        outputs, _ = self._model.layer_sizes(TEXT_INPUT_LAYER)[TEXT_INPUT_LAYER]
        down, up = f"{TEXT_INPUT_LAYER}.lora_A.weight", f"{TEXT_INPUT_LAYER}.lora_B.weight"
        lora.weights[down] = self._detectors(rank)
        lora.weights[up] = torch.zeros(outputs, rank)
        lora.rates[up] = TRAINING.detector_rate
        return lora

    def losses(self, samples: Sequence[TeacherSample], step: int, rng: Random) -> Iterator[Loss]:
        """Yield the erasure loss on one random sample, and the preservation loss on another."""
        sample = rng.choice(samples)
        yield erasure_loss(self._model.velocity(sample.x, sample.sigma, sample.scene.named), sample, TRAINING.eta)
        sample = rng.choice(samples)
        velocity = self._model.velocity(sample.x, sample.sigma, sample.scene.other)
        yield Loss("preserve", TRAINING.preserve_weight * functional.mse_loss(velocity, sample.other.to(velocity)))
