"""Does a Mapper fire and map, on sentences that it was not trained on?"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import nn

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..reporting.errors import ConceptError
from ..reporting.progress import Tick
from ..routing.cached_encoder import CachedEncoder
from ..routing.encoding import LEAN, Encoded
from ..routing.prompt import EncodedPrompt
from . import paper
from .mapper import Mapper
from .rewriting import rewrite, route

_MOST_LEFT = 0.5
_SENTENCES = 10
"""With fewer, what is left of a name of many tokens is overstated, and sound Mappers are refused."""

Sentence = Sequence[str]
"""A scene, and the name that goes into it."""


@dataclass(frozen=True)
class Check:
    sentences: int
    missed: list[str]
    """The sentences on which the router did not fire."""
    left: float
    """How much of the way from the replacement to the concept the mapped sentences still go: 1 unmapped, 0 ideal."""

    def require_passed(self, mapper: Mapper, remedy: str) -> None:
        if self.missed or not self.left <= _MOST_LEFT:
            fault = f"misses {self.missed[0]!r}" if self.missed else f"leaves {self.left:.0%} of the concept"
            raise ConceptError(f"The Mapper for {mapper.concept.name!r} {fault}. {remedy}")


def fresh_sentences(concept: Concept) -> list[Sentence]:
    """For the name and the aliases, in turn."""
    scenes = sentences.scenes(concept, max(_SENTENCES, len(concept.names)), Random("check"), words.NOUNS)
    return [[scene, concept.names[index % len(concept.names)]] for index, scene in enumerate(scenes)]


def _prompt(encoded: Encoded) -> EncodedPrompt:
    return EncodedPrompt(encoded.hidden_states, encoded.pooled, torch.arange(len(encoded.hidden_states)))


def _fires(mapper: Mapper, encoder: CachedEncoder, scene: str, phrase: str) -> bool:
    return route([mapper], _prompt(encoder.encode(sentences.fill(scene, phrase), LEAN)))[mapper].fired


def check(mapper: Mapper, encoder: CachedEncoder, tried: Sequence[Sentence], tick: Tick) -> Check:
    """Sums of rows are compared, so that nothing depends on how two sentences line up."""
    assert mapper.router
    normaliser, missed, sums = mapper.router.normaliser, [], []
    for index, (scene, name) in enumerate(tried):
        texts = sentences.fill(scene, name), sentences.fill(scene, mapper.concept.stand_in)
        padding = LEAN if index else None
        source, target = _prompt(encoder.encode(texts[0], padding)), _prompt(encoder.encode_shared(texts[1], padding))
        found = route([mapper], source)[mapper]
        if not found.matches:
            missed.append(texts[0])
        three = source, rewrite(source, {mapper: found}), target
        sums.append(
            torch.stack(
                [normaliser.directions(one.hidden_states[: normaliser.end(one.hidden_states)]).sum(0) for one in three]
            )
        )
        tick()
    if isinstance(network := mapper.weights(), nn.Module):
        return Check(len(tried), missed, round(paper.left(network, encoder, mapper.concept), 3))
    before, after, wanted = torch.stack(sums).unbind(1)
    # Any change of words shakes every row a little. The concept is what the other sentences have too.
    concept = (before - wanted).sum(0) - (before - wanted)
    return Check(
        len(tried), missed, round(float(((after - wanted) * concept).sum() / ((before - wanted) * concept).sum()), 3)
    )


def limits(mapper: Mapper, encoder: CachedEncoder) -> dict[str, list[str]]:
    """Near spellings that still get through. What the user keeps must not fire."""
    concept = mapper.concept
    scenes = sentences.scenes(concept, len(concept.keep) + 1, Random("limits"), words.NOUNS)
    for scene, phrase in zip(scenes, concept.keep, strict=False):
        if _fires(mapper, encoder, scene, phrase):
            raise ConceptError(f"The encoder does not tell {concept.name!r} from {phrase!r}. Take that out of keep.")
    name, middle = concept.name, len(concept.name) // 2
    near = {name[:middle] + name[middle + 1 :], *name.split()[:1], *name.split()[-1:]}
    near = {phrase for phrase in near if phrase and phrase not in concept.names}
    return {"gets_through": sorted(phrase for phrase in near if not _fires(mapper, encoder, scenes[-1], phrase))}
