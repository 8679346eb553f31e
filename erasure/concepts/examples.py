"""Encoded sentences with a concept and without it: what its router and its Mapper learn from."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

import torch
from torch import Tensor

from ..errors import ErasureError
from ..progress import Tick
from . import sentences, words
from .concept import Concept
from .encoding import Encoded, Encoder, Passage, passages, unpadded
from .spellings import spellings

_SCENES = 24
_LONG_SCENES = 5
_PADDING_ROWS = 4


@dataclass(frozen=True)
class Kept:
    """A sentence that must be left alone, with most of its padding cut."""

    rows: Tensor
    pooled: Tensor | None


def _kept(encoded: Encoded) -> Kept:
    parts = zip(encoded.split(), encoded.streams, strict=True)
    return Kept(torch.cat([rows[: len(unpadded(ids)) + _PADDING_ROWS] for rows, ids in parts]), encoded.pooled)


@dataclass(frozen=True)
class Mention:
    """A scene with one spelling of the concept in its slot."""

    scene: str
    spelling: str
    stand_in: str
    encoded: Encoded
    passages: list[Passage]


class Corpus:
    """An encoder with the keep set, which is encoded once and serves every concept."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._kept: dict[str, Kept] = {}

    @cached_property
    def empty(self) -> Tensor:
        return self.encoder.encode("").rows

    @cached_property
    def signature(self) -> list[float]:
        """A few numbers that differ between encoders, and between versions of one."""
        rows = _kept(self.encoder.encode("a red kite above an old stone bridge, early in the morning")).rows
        return rows[2:10, :8].flatten().tolist()

    def mention(self, scene: str, spelling: str, stand_in: str = "") -> Mention:
        encoded = self.encoder.encode(sentences.fill(scene, spelling))
        return Mention(scene, spelling, stand_in, encoded, passages(self.encoder, encoded, scene, spelling))

    def distinct_spellings(self, concept: Concept) -> dict[str, str]:
        """Those that this encoder tells apart: CLIP, for one, ignores letter case."""
        for name in concept.names:
            # T5 gives one "unknown" token for any run of Chinese or emoji, so a router would fire on all of them.
            doubled = "".join(char * 2 for char in name)
            if self.encoder.tokenize(name) == self.encoder.tokenize(doubled):
                raise ErasureError(
                    f"The text encoder has no tokens for {name!r}, so it cannot tell it from other names. "
                    "Give the name in a script that the encoder reads."
                )
        by_ids: dict[object, tuple[str, str]] = {}
        for spelling, stand_in in spellings(concept).items():
            by_ids.setdefault(self.encoder.tokenize(f"a {spelling}"), (spelling, stand_in))
        return dict(by_ids.values())

    def mentions(self, concept: Concept, rng: Random, tick: Tick) -> list[Mention]:
        """Every spelling in short prompts, in long ones, and as a first word, where its tokens may differ."""
        forms = self.distinct_spellings(concept)
        widest = max(forms, key=len)

        def fits(scene: str) -> bool:
            return self.encoder.takes_whole(sentences.fill(scene, f"{widest} {concept.stand_in}"))

        scenes = sentences.scenes(concept, _SCENES, rng, words.NOUNS)
        short = scenes[_LONG_SCENES:]
        long = [sentences.lengthened(concept, scene, fits, rng) for scene in scenes[:_LONG_SCENES]]
        opening = "{} " + rng.choice(words.SETTINGS)
        found = []
        for index, (spelling, stand_in) in enumerate(forms.items()):
            chosen = [*rng.sample(short, 4), *rng.sample(long, 2)] if index else [*short, *long, "{}"]
            if spelling.isupper():
                chosen[:2] = (scene.upper() for scene in short[:2])
            for scene in (*chosen, opening):
                found.append(self.mention(scene, spelling, stand_in))
                tick()
        return found

    def keep_set(self, concept: Concept, tick: Tick) -> list[Kept]:
        texts = sentences.without(concept, sentences.keep_set())
        for text in texts:
            if text not in self._kept:
                self._kept[text] = _kept(self.encoder.encode(text))
                tick()
        return [self._kept[text] for text in texts]

    def near_set(self, concept: Concept, rng: Random, tick: Tick) -> list[Kept]:
        """The concept's neighbours and its replacement, in scenes like its own."""
        found = []
        for phrase in (*sentences.neighbours(concept, rng), concept.stand_in):
            forms = (phrase, phrase, phrase, phrase.title(), phrase.upper()) if phrase in concept.keep else (phrase,)
            for scene, form in zip(sentences.scenes(concept, len(forms), rng, words.NOUNS), forms, strict=True):
                found.append(_kept(self.encoder.encode(sentences.fill(scene, form))))
                tick()
        return found
