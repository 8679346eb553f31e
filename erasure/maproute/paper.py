"""MapRoute as published: two stages on one vector a phrase (algorithm 1), and top-k routing (equation 7)."""

from collections.abc import Callable, Sequence
from functools import cache
from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..reporting.progress import Progress
from ..routing.cached_encoder import CachedEncoder
from ..routing.encoding import LEAN, Encoded, unpadded
from .network import PaperNetwork

STEPS = 330_000
_HIDDEN = 1536
_LEARNING_RATE = 1e-4


def summary(encoded: Encoded) -> Tensor:
    """CLIP's pooled vector. An encoder whose rows have none of their own gives the mean of its words."""
    if encoded.pooled is not None and encoded.pooled.shape == encoded.hidden_states.shape[1:]:
        return encoded.pooled
    parts = zip(encoded.split(), encoded.streams, strict=True)
    return torch.cat([rows[: len(unpadded(ids)) or 1] for rows, ids in parts]).mean(0)


def losses(
    network: nn.Module, vector: Callable[[str], Tensor], concept: Concept, dictionary: Sequence[str], rng: Random
) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
    """Stage 1 is equation 2. Stage 2 is equation 6, with both of its weights at 1."""

    def towards(phrase: str, target: str) -> Tensor:
        return functional.mse_loss(network(vector(phrase)), vector(target))

    def keep(phrases: Sequence[str]) -> Tensor:
        return towards(phrase := rng.choice(phrases), phrase)

    names = sentences.without(concept, sentences.person_names())
    return lambda: keep(dictionary), (
        lambda: towards(rng.choice(concept.names), concept.stand_in) + keep(dictionary) + keep(names)
    )


def train(
    encoder: CachedEncoder, concept: Concept, own: Sequence[str], steps: int, rng: Random, progress: Progress
) -> tuple[nn.Module, list[float]]:
    """Batch 1, and half of the steps for each stage. `own` replaces the built-in dictionary."""

    @cache
    def vector(phrase: str) -> Tensor:
        return summary(encoder.encode(phrase, LEAN)).to(encoder.base.device, copy=True)

    network = PaperNetwork(encoder.normaliser.width, _HIDDEN).to(encoder.base.device)
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE)
    dictionary = sentences.without(concept, [*(own or (*words.SUBJECTS, *words.NOUNS)), *concept.keep])
    stages, history = losses(network, vector, concept, dictionary, rng), []
    for step in range(steps):
        loss = stages[2 * step >= steps]()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
        progress((step + 1) / steps)
    return network.cpu().half().float().requires_grad_(False).eval(), history


def left(network: nn.Module, encoder: CachedEncoder, concept: Concept) -> float:
    """How much of the way from the replacement to the name its own objective leaves: 1 unmapped, 0 ideal."""
    source, target = (summary(encoder.encode(phrase, LEAN)) for phrase in (concept.name, concept.stand_in))
    return float((network(source) - target) @ (source - target) / (source - target).square().sum())


def top_k(rows: Tensor, names: Tensor, k: int) -> dict[int, float]:
    """The k concepts whose mean row, [concepts, width], is most like the prompt's, with that cosine."""
    cosines, chosen = functional.cosine_similarity(rows.mean(0, keepdim=True), names).topk(min(k, len(names)))
    return dict(zip(chosen.tolist(), cosines.tolist(), strict=True))
