"""Train a concept's router. Mappers and LoRAs both get theirs from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from ..concepts.concept import Concept
from ..reporting.progress import Tick
from .cached_encoder import CachedEncoder
from .examples import Examples, gather
from .fitting import fit_router
from .router import Router


@dataclass(frozen=True)
class TrainedRouter:
    router: Router
    examples: Examples
    check: dict[str, Any]
    """What the router's check measured, for the training report."""


def train_router(
    encoder: CachedEncoder, concept: Concept, rng: Random, tick: Tick, keep_file: Sequence[str] = ()
) -> TrainedRouter:
    examples = gather(encoder, concept, rng, tick, keep_file)
    return TrainedRouter(fit_router(encoder, examples), examples, {})
