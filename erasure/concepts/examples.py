"""Encoded sentences with a concept and without it: what its router and its Mapper learn from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import torch
from torch import Tensor

from ..errors import ConceptError, ErasureError
from ..progress import Tick
from . import sentences, words
from .concept import Concept
from .dictionary import Dictionary
from .encoding import LEAN, ROOMY, Encoded, Encoder, Slot, unpadded
from .lens import Lens, Sample, fit_lens
from .pieces import Pieces
from .spellings import letter_cases, spellings

_SCENES = 20
_LONG_SCENES = 4
_PADDING_ROWS = 3
_LOOKALIKES = 12
_BARE_LOOKALIKES = 4
_ALIKE = 0.28
_PADDED_EVERY = 6
"""One sentence in this many has all its padding. The others are lean."""


@dataclass(frozen=True)
class Kept:
    """A sentence that must be left alone, with most of its padding cut, and as the lens sees it."""

    rows: Tensor
    pooled: Tensor | None
    directions: Tensor
    joined: Tensor


@dataclass(frozen=True)
class Mention:
    """A scene with a phrase in its slot."""

    scene: str
    spelling: str
    stand_in: str
    padding: int | None
    encoded: Encoded
    slots: tuple[Slot, ...]

    @property
    def pooled(self) -> Tensor | None:
        return self.encoded.pooled

    def phrase(self, stream: int) -> Tensor:
        return self.encoded.split()[stream][self.slots[stream].start : self.slots[stream].stop]

    def words(self) -> Tensor:
        return torch.cat([rows[: slot.end] for rows, slot in zip(self.encoded.split(), self.slots, strict=True)])


@dataclass(frozen=True)
class Examples:
    concept: Concept
    mentions: list[Mention]
    keep: list[Kept]
    near: list[Kept]
    """The concept's neighbours and its replacement, in scenes like its own."""
    spared: list[Mention]
    """What the user listed under keep, and the lookalikes."""
    alike: list[Kept]
    """Those of them that do not hold the name."""
    lookalikes: list[str]

    @property
    def kept(self) -> list[Kept]:
        """All that must stay, with what is close to the concept several times."""
        return self.keep + self.near * 3 + self.alike


def _sample(encoded: Encoded, joined: Sequence[set[int]]) -> Sample:
    parts = []
    for rows, ids, tokens in zip(encoded.split(), encoded.streams, joined, strict=True):
        end = len(unpadded(ids))
        index = [*range(end), *range(end, len(ids), max((len(ids) - end) // _PADDING_ROWS, 1))]
        parts.append((rows[index], torch.tensor([row in tokens for row in index]), torch.tensor(index) > end))
    return Sample(*map(torch.cat, zip(*parts, strict=True)))


class Corpus:
    """An encoder with the keep set, which is encoded once and serves every concept."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._common_words: Dictionary | None = None
        self._own_words: tuple[Sequence[str], Dictionary] | None = None

    def encode(self, text: str, padding: int | None = None) -> Encoded:
        encoded = self.encoder.encode(text, padding)
        if not encoded.rows.isfinite().all():
            raise ErasureError("The text encoder's output is not finite. Load it in a higher precision.")
        return encoded

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces(self.encoder)

    @cached_property
    def empty(self) -> Tensor:
        return self.encode("").rows

    @cached_property
    def signature(self) -> list[float]:
        """A few numbers that differ between encoders, and between versions of one."""
        encoded = self.encode("a red kite above an old stone bridge, early in the morning")
        parts = zip(encoded.split(), encoded.streams, strict=True)
        rows = torch.cat([rows[: len(unpadded(ids))][-6:] for rows, ids in parts])
        return torch.nn.functional.normalize(rows)[:, :: rows.shape[1] // 16].flatten().tolist()

    @property
    def lens(self) -> Lens:
        return self._common[0]

    @cached_property
    def _common(self) -> tuple[Lens, dict[str, Kept]]:
        texts = sentences.keep_set()
        encoded = [
            self.encode(text, (LEAN if text.count(" ") > 2 else ROOMY) if index % _PADDED_EVERY else None)
            for index, text in enumerate(texts)
        ]
        samples = [_sample(one, self.pieces.continuations(text)) for text, one in zip(texts, encoded, strict=True)]
        lens = fit_lens(self.empty, samples)
        return lens, {text: self._seen(one, lens) for text, one in zip(texts, encoded, strict=True)}

    @staticmethod
    def _seen(encoded: Encoded, lens: Lens) -> Kept:
        rows = _sample(encoded, [set()] * len(encoded.streams)).rows
        return Kept(rows, encoded.pooled, lens.directions(rows), lens.joined(rows))

    def mention(self, scene: str, spelling: str, stand_in: str = "", padding: int | None = None) -> Mention:
        encoded = self.encode(sentences.fill(scene, spelling), padding)
        return Mention(scene, spelling, stand_in, padding, encoded, self.pieces.slots(scene, spelling))

    def _distinct(self, forms: Iterable[str]) -> list[str]:
        """Those that need a pattern. CLIP ignores letter case, and many a plural is the singular and an s."""
        by_ids: dict[object, str] = {}
        for form in forms:
            if self.pieces.stems(form) not in by_ids:
                by_ids.setdefault(self.pieces.tokens(form), form)
        return list(by_ids.values())

    def _require_readable(self, concept: Concept) -> None:
        for name in concept.names:
            # T5 gives one "unknown" token for any run of Chinese or emoji, so a router would fire on all of them.
            if self.encoder.tokenize(name) == self.encoder.tokenize("".join(char * 2 for char in name)):
                raise ConceptError(
                    f"The text encoder has no tokens for {name!r}, so it cannot tell it from other names. "
                    "Give the name in a script that the encoder reads."
                )

    def _mentions(self, concept: Concept, rng: Random, tick: Tick) -> list[Mention]:
        """Every spelling in short prompts and in long ones, and wherever else its tokens differ."""
        stand_ins = spellings(concept)
        forms = self._distinct(stand_ins)
        widest = max(forms, key=len)

        def fits(scene: str) -> bool:
            return self.encoder.takes_whole(sentences.fill(scene, f"{widest} {concept.stand_in}"))

        scenes = sentences.scenes(concept, _SCENES, rng, words.NOUNS)
        short = scenes[_LONG_SCENES:]
        long = [sentences.lengthened(concept, scene, fits, rng) for scene in scenes[:_LONG_SCENES]]
        padded, found = short[2::_PADDED_EVERY], []
        for index, form in enumerate(forms):
            chosen = [*rng.sample(short[:6], 3), rng.choice(long[:2])] if index else [*short, *long]
            if form.isupper():
                chosen[0] = short[0].upper()
            seen = {self.pieces.tokens(form)}
            for scene in sentences.UNSPACED:
                if (tokens := self.pieces.tokens(form, scene)) not in seen:
                    seen.add(tokens)
                    chosen.append(scene)
            for scene in chosen:
                found.append(self.mention(scene, form, stand_ins[form], LEAN if index or scene not in padded else None))
                tick()
            for scene in (sentences.BARE, *sentences.SHORT[: 1 if index else None]):
                found.append(self.mention(scene, form, stand_ins[form], ROOMY))
        return found

    def keep_set(self, concept: Concept) -> list[Kept]:
        return [self._common[1][text] for text in sentences.without(concept, sentences.keep_set())]

    def _dictionaries(self, own: Sequence[str], tick: Tick) -> list[Dictionary]:
        """The common words, and `own`, the entries of the user's keep file."""
        self._common_words = self._common_words or Dictionary(
            self.encoder, self.lens, self.encoder.common_words(), tick
        )
        if own and (self._own_words is None or self._own_words[0] != own):
            self._own_words = own, Dictionary(self.encoder, self.lens, own, tick)
        return [self._common_words, *([self._own_words[1]] if own and self._own_words else [])]

    def _lookalikes(self, concept: Concept, mentions: Sequence[Mention], own: Sequence[str], tick: Tick) -> list[str]:
        """An encoder sets "bathroom" close to "toilet". No threshold parts them, but a pattern for each does."""
        forms: dict[object, list[Tensor]] = defaultdict(list)
        for mention in mentions:
            for stream, slot in enumerate(mention.slots):
                forms[stream, slot.phrase].append(self.lens.directions(mention.phrase(stream)))
        prototypes = [torch.nn.functional.normalize(torch.stack(own).sum(0)) for own in forms.values() if len(own[0])]
        scored = [
            one for book in self._dictionaries(own, tick) for one in book.nearest(prototypes, _ALIKE, 2 * _LOOKALIKES)
        ]
        found = [*dict.fromkeys(word for _, word in sorted(scored, reverse=True))]
        parts = {part for name in concept.names for part in re.findall(r"\w+", name.casefold())}
        return [word for word in sentences.without(concept, found) if word.casefold() not in parts][:_LOOKALIKES]

    def examples(self, concept: Concept, rng: Random, tick: Tick, own: Sequence[str] = ()) -> Examples:
        self._require_readable(concept)
        mentions, near, spared = self._mentions(concept, rng, tick), [], []
        phrases = [*sentences.namesakes(concept, rng), concept.stand_in]
        for scene, phrase in zip(sentences.scenes(concept, len(phrases), rng, words.NOUNS), phrases, strict=True):
            near.append(self._seen(self.encode(sentences.fill(scene, phrase), LEAN), self.lens))
            tick()
        listed = [form for phrase in concept.keep for form in self._distinct(letter_cases(phrase))]
        lookalikes = [word for word in self._lookalikes(concept, mentions, own, tick) if word not in listed]
        for phrase in (*listed, *lookalikes):
            for scene in sentences.scenes(concept, 4 if phrase in concept.keep else 3, rng, words.NOUNS):
                spared.append(self.mention(scene, phrase, padding=LEAN))
                tick()
            if phrase in (*concept.keep, *lookalikes[:_BARE_LOOKALIKES]):
                spared += [self.mention(scene, phrase, padding=ROOMY) for scene in (sentences.BARE, sentences.SHORT[0])]
        unnamed = [self._seen(one.encoded, self.lens) for one in spared if sentences.without(concept, [one.spelling])]
        return Examples(concept, mentions, self.keep_set(concept), near, spared, unnamed, lookalikes)
