"""Train and check a concept's router. Mappers and LoRAs both get theirs from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from ..concepts.concept import Concept
from ..concepts.sentences import fill
from ..reporting.errors import ConceptError
from ..reporting.progress import Tick
from .cached_encoder import CachedEncoder
from .check import RouterCheck, Sentence, fresh_sentences
from .examples import Examples, gather_examples
from .fitting import fit_router
from .patterns import Pattern
from .router import Router
from .settings import ROUTER

EXPECTED_ENCODES = 130
"""About how often `train_router` calls its `tick` for a name without aliases."""


@dataclass(frozen=True)
class TrainedRouter:
    router: Router
    patterns: list[Pattern]
    """The concept's own patterns, in the order in which the router numbers them."""
    examples: Examples
    passed: list[Sentence]
    """Sentences that the router was not fitted to, and in all of which it found the name."""
    check: dict[str, Any]
    """What the check showed, for the training report."""


def train_router(
    encoder: CachedEncoder, concept: Concept, rng: Random, tick: Tick, keep_file: Sequence[str] = ()
) -> TrainedRouter:
    """Fit a router and check it. Sentences that it misses join its examples, and it is then checked on new ones."""
    examples = gather_examples(encoder, concept, rng, tick, keep_file)
    for attempt in range(ROUTER.check_rounds):
        router, patterns = fit_router(encoder, examples)
        check, tried = RouterCheck(encoder, concept, router), fresh_sentences(concept, attempt)
        missed = check.missed(tried, tick)
        if not missed:
            check.require_keep_untouched()
            results = {
                "names": list(concept.prompt_names),
                "sentences": len(tried),
                "gets_through": check.gets_through(),
            }
            return TrainedRouter(router, patterns, examples, tried, results)
        examples = replace(examples, mentions=[*examples.mentions, *missed])
    example = fill(missed[0].scene, missed[0].spelling)
    raise ConceptError(
        f"The router for {concept.name!r} keeps missing it, as in {example!r}, so no file was written. "
        "Give scenes like your prompts, or take that name out."
    )
