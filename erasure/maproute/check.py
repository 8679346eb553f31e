"""Does a Mapper fire and map, on sentences that it was not trained on?"""

from dataclasses import dataclass
from random import Random

from ..concepts import sentences, words
from ..concepts.examples import Corpus
from ..errors import ErasureError
from ..progress import Tick
from .mapper import Mapper
from .pairs import pairs

_MOST_LEFT = 0.5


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
            raise ErasureError(f"The Mapper for {mapper.concept.name!r} {fault}. {remedy}")


def check(mapper: Mapper, corpus: Corpus, count: int, tick: Tick) -> Check:
    """Try the name and the aliases, in turn, on `count` sentences."""
    concept = mapper.concept
    scenes = sentences.scenes(concept, count, Random("check"), words.NOUNS)
    names = concept.names * count
    mentions = [corpus.mention(scene, name, concept.stand_in) for scene, name in zip(scenes, names, strict=False)]
    missed, left, whole = [], 0.0, 0.0
    for mention, pair in zip(mentions, pairs(corpus, mentions, tick), strict=True):
        route = mapper.route(pair.source)
        if not route.fired:
            missed.append(sentences.fill(mention.scene, mention.spelling))
        mapped, _ = mapper.apply(pair.source, route.tokens, None)
        left += float(((mapped - pair.target) * (pair.source - pair.target)).sum())
        whole += float((pair.source - pair.target).square().sum())
    return Check(count, missed, round(left / whole, 3) if whole else 1.0)
