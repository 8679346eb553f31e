"""Encoded sentences with a concept and without it: what its router and its Mapper learn from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from ..concepts import sentences, words
from ..concepts.concept import Concept
from ..concepts.spellings import letter_cases, spellings
from ..reporting.errors import ConceptError
from ..reporting.progress import Tick
from .cached_encoder import PADDED_EVERY, CachedEncoder, Kept
from .encoding import LEAN, ROOMY, Encoded, Slot

_SCENES = 18
_LONG_SCENES = 4
_LOOKALIKES = 12
_BARE_LOOKALIKES = 4
_ALIKE = 0.28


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
    def retain_set(self) -> list[Kept]:
        """All that must stay, with what is close to the concept several times."""
        return self.keep + self.near * 3 + self.alike


def encode_mention(
    encoder: CachedEncoder,
    scene: str,
    spelling: str,
    stand_in: str = "",
    padding: int | None = None,
    shared: bool = False,
) -> Mention:
    encoded = (encoder.encode_shared if shared else encoder.encode)(sentences.fill(scene, spelling), padding)
    return Mention(scene, spelling, stand_in, padding, encoded, encoder.pieces.slots(scene, spelling))


def _distinct(encoder: CachedEncoder, forms: Iterable[str]) -> list[str]:
    """Those that need a pattern. CLIP ignores letter case, and many a plural is the singular and an s."""
    by_ids: dict[object, str] = {}
    for form in forms:
        if encoder.pieces.stems(form) not in by_ids:
            by_ids.setdefault(encoder.pieces.tokens(form), form)
    return list(by_ids.values())


def _require_readable(encoder: CachedEncoder, concept: Concept) -> None:
    for name in concept.names:
        # T5 gives one "unknown" token for any run of Chinese or emoji, so a router would fire on all of them.
        if encoder.base.tokenize(name) == encoder.base.tokenize("".join(char * 2 for char in name)):
            raise ConceptError(
                f"The text encoder has no tokens for {name!r}, so it cannot tell it from other names. "
                "Give the name in a script that the encoder reads."
            )


def _mentions(encoder: CachedEncoder, concept: Concept, rng: Random, tick: Tick) -> list[Mention]:
    """Every spelling in short prompts and in long ones, and wherever else its tokens differ."""
    stand_ins = spellings(concept)
    forms = _distinct(encoder, stand_ins)
    widest = max(forms, key=len)

    def fits(scene: str) -> bool:
        return encoder.base.takes_whole(sentences.fill(scene, f"{widest} {concept.stand_in}"))

    scenes = sentences.scenes(concept, _SCENES, rng, words.NOUNS)
    short = scenes[_LONG_SCENES:]
    long = [sentences.lengthened(concept, scene, fits, rng) for scene in scenes[:_LONG_SCENES]]
    padded, found = short[2::PADDED_EVERY], []
    for index, form in enumerate(forms):
        chosen = [*rng.sample(short[:5], 3), rng.choice(long[:2])] if index else [*short, *long]
        if form.isupper():
            chosen[0] = short[0].upper()
        seen = {encoder.pieces.tokens(form)}
        for scene in sentences.UNSPACED:
            if (tokens := encoder.pieces.tokens(form, scene)) not in seen:
                seen.add(tokens)
                chosen.append(scene)
        for scene in chosen:
            found.append(
                encode_mention(encoder, scene, form, stand_ins[form], LEAN if index or scene not in padded else None)
            )
            tick()
        for scene in (sentences.BARE, *sentences.SHORT[: 1 if index else None]):
            found.append(encode_mention(encoder, scene, form, stand_ins[form], ROOMY))
    return found


def _lookalikes(
    encoder: CachedEncoder, concept: Concept, mentions: Sequence[Mention], own: Sequence[str], tick: Tick
) -> list[str]:
    """An encoder sets "bathroom" close to "toilet". No threshold parts them, but a pattern for each does."""
    forms: dict[object, list[Tensor]] = defaultdict(list)
    for mention in mentions:
        for stream, slot in enumerate(mention.slots):
            forms[stream, slot.phrase].append(encoder.normaliser.directions(mention.phrase(stream)))
    prototypes = [torch.nn.functional.normalize(torch.stack(own).sum(0)) for own in forms.values() if len(own[0])]
    scored = [
        one for book in encoder.dictionaries(own, tick) for one in book.nearest(prototypes, _ALIKE, 2 * _LOOKALIKES)
    ]
    found = [*dict.fromkeys(word for _, word in sorted(scored, reverse=True))]
    parts = {part for name in concept.names for part in re.findall(r"\w+", name.casefold())}
    return [word for word in sentences.without(concept, found) if word.casefold() not in parts][:_LOOKALIKES]


def gather(encoder: CachedEncoder, concept: Concept, rng: Random, tick: Tick, own: Sequence[str] = ()) -> Examples:
    _require_readable(encoder, concept)
    mentions, near, spared = _mentions(encoder, concept, rng, tick), [], []
    phrases = [*sentences.namesakes(concept, rng), concept.stand_in]
    for scene, phrase in zip(sentences.scenes(concept, len(phrases), rng, words.NOUNS), phrases, strict=True):
        near.append(encoder.kept(encoder.encode(sentences.fill(scene, phrase), LEAN)))
        tick()
    listed = [form for phrase in concept.keep for form in _distinct(encoder, letter_cases(phrase))]
    lookalikes = [word for word in _lookalikes(encoder, concept, mentions, own, tick) if word not in listed]
    for phrase in (*listed, *lookalikes):
        for scene in sentences.scenes(concept, 4 if phrase in concept.keep else 3, rng, words.NOUNS):
            spared.append(encode_mention(encoder, scene, phrase, padding=LEAN))
            tick()
        if phrase in (*concept.keep, *lookalikes[:_BARE_LOOKALIKES]):
            spared += [
                encode_mention(encoder, scene, phrase, padding=ROOMY) for scene in (sentences.BARE, sentences.SHORT[0])
            ]
    unnamed = [encoder.kept(one.encoded) for one in spared if sentences.without(concept, [one.spelling])]
    return Examples(concept, mentions, encoder.keep_set(concept), near, spared, unnamed, lookalikes)
