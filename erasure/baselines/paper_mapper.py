"""MapRoute's Mapper as published: two stages of training on one vector for each phrase (algorithm 1)."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..library import files
from ..maproute.mapper import Mapper, Method, Rewrite
from ..maproute.network import frozen, input_width, load_network, stored_weights
from ..reporting.progress import Progress, Tick
from ..routing.cached_encoder import CachedEncoder
from ..routing.check import Sentence
from ..routing.encoding import unpadded
from ..routing.index import foreign_encoder_error
from ..routing.matches import Route
from ..routing.router import Router
from ..routing.settings import ROUTER
from ..routing.training import TrainedRouter
from ..storage.tensors import with_prefix, without_prefix

CHECKPOINT_SUFFIXES = (".pth", ".pt")

# These are the values of the authors' released training.
_STEPS = 330_000
_HIDDEN_WIDTH = 1536
_DROPOUT = 0.1
_LEARNING_RATE = 1e-4


class PaperNetwork(nn.Module):
    """Computes x + LayerNorm(MLP(x)), with the layers numbered as in the authors' checkpoints."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Dropout(_DROPOUT),
            nn.Linear(hidden, hidden), nn.GELU(), nn.Dropout(_DROPOUT),
            nn.Linear(hidden, width), nn.LayerNorm(width),
        )  # fmt: skip

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.where(tokens.any(-1, keepdim=True), tokens + self.net(tokens), tokens)


def phrase_vector(encoder: CachedEncoder, phrase: str) -> Tensor:
    """Encode a phrase as one vector: CLIP's pooled vector or, if the tokens have none of their own, their mean."""
    encoded = encoder.encode(phrase, ROUTER.short_padding)
    if encoded.pooled is not None and encoded.pooled.shape == encoded.hidden_states.shape[1:]:
        return encoded.pooled
    segments = zip(encoded.split(), encoded.segments, strict=True)
    return torch.cat([hidden_states[: max(len(unpadded(ids)), 1)] for hidden_states, ids in segments]).mean(0)


@dataclass(frozen=True)
class PaperWeights:
    """One network, which is applied to every token and to a pooled vector of the same width."""

    network: PaperNetwork
    checkpoint: str = ""
    """The name of the authors' file that it came from. No router has checked the prompt's width for such a one."""

    removes_name = False

    def changes_tokens(self, route: Route) -> bool:
        return True

    def apply(self, hidden_states: Tensor, pooled: Tensor | None, route: Route) -> Rewrite:
        width = input_width(self.network)
        if hidden_states.shape[-1] != width:
            raise foreign_encoder_error(Path(self.checkpoint).stem, self.checkpoint, width, hidden_states.shape[-1])
        if pooled is not None and pooled.shape == (width,):
            pooled = self.network(pooled)
        return Rewrite(self.network(hidden_states), pooled, [])

    def residual(self, mapper: Mapper, encoder: CachedEncoder, sentences: Sequence[Sentence], tick: Tick) -> float:
        """Measure by the paper's own objective, on the name alone and not on the sentences."""
        name = phrase_vector(encoder, mapper.concept.prompt_names[0])
        replacement = phrase_vector(encoder, mapper.concept.stand_in)
        concept = name - replacement
        return float((self.network(name) - replacement) @ concept / concept.square().sum())

    def tensors(self) -> dict[str, Tensor]:
        return with_prefix("paper.", stored_weights(self.network))


def train_network(
    encoder: CachedEncoder, concept: Concept, dictionary: Sequence[str], steps: int, rng: Random, progress: Progress
) -> tuple[PaperNetwork, list[float]]:
    """Train with a batch of one, and with half of the steps for each stage."""
    network = PaperNetwork(encoder.width, _HIDDEN_WIDTH).to(encoder.base.device)
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE)
    dictionary = sentences.without(concept, [*dictionary, *concept.keep])
    people = [f"{given} {surname}" for given in words.GIVEN_NAMES for surname in words.SURNAMES[len(given) :: 8]]
    people = sentences.without(concept, people)

    @cache
    def vector(phrase: str) -> Tensor:
        return phrase_vector(encoder, phrase).to(encoder.base.device, copy=True)

    def mapping_loss(phrase: str, target: str) -> Tensor:
        return functional.mse_loss(network(vector(phrase)), vector(target))

    def identity_loss(phrases: Sequence[str]) -> Tensor:
        phrase = rng.choice(phrases)
        return mapping_loss(phrase, phrase)

    def first_stage() -> Tensor:
        """Return equation 2."""
        return identity_loss(dictionary)

    def second_stage() -> Tensor:
        """Return equation 6, with both of its weights at 1."""
        erasure = mapping_loss(rng.choice(concept.prompt_names), concept.stand_in)
        return erasure + identity_loss(dictionary) + identity_loss(people)

    losses = []
    for step in range(steps):
        stage: Callable[[], Tensor] = first_stage if step < steps / 2 else second_stage
        loss = stage()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        progress((step + 1) / steps)
    return frozen(network), losses


def _train(
    encoder: CachedEncoder,
    trained: TrainedRouter,
    keep_file: Sequence[str],
    steps: int,
    rng: Random,
    progress: Progress,
) -> tuple[PaperWeights, list[float]]:
    dictionary = keep_file or (*words.SUBJECTS, *words.NOUNS)
    network, losses = train_network(encoder, trained.examples.concept, dictionary, steps, rng, progress)
    return PaperWeights(network), losses


def _read(tensors: Mapping[str, Tensor], router: Router) -> PaperWeights:
    return PaperWeights(load_network(PaperNetwork, without_prefix("paper.", tensors)))


PAPER = Method("paper", _STEPS, _train, _read)


def read_checkpoint(path: Path) -> Mapper:
    """Read one of the authors' checkpoints. Its file name stands for the concept, and it acts on every prompt."""
    with files.blamed(path):
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError("it is damaged, or holds more than weights") from error
        network = load_network(PaperNetwork, files.finite(state.get("model_state_dict", state)))
    concept, weights = Concept.typed(path.stem.replace("_", " "), "content"), PaperWeights(network, path.name)
    return Mapper(concept, path.name, lambda: weights, fixed_route=Route(score=1, threshold=0, imposed=True))
