"""Find where a phrase lies among a sentence's tokens.

Every tokenizer marks words in its own way, so nothing here reads tokens. It compares the ids of sentences that differ
only in that phrase.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..concepts import words
from ..concepts.sentences import LATIN_LETTER, SLOT, fill
from .encoding import Encoder, Ids, unpadded

_PLAIN_SCENE = "we saw {} today"
_PLACEHOLDERS = ("this", "some")
"""Two words are needed, since a phrase may begin or end with the same token as one of them."""
_LATIN_WORD = re.compile(f"{LATIN_LETTER}+")


@dataclass(frozen=True)
class TokenSpan:
    """A phrase's place in one segment of a tokenised sentence."""

    ids: Ids
    start: int
    stop: int
    padding_start: int
    border: int | None = None
    """Where the end token lies, if CLIP cut the phrase in two. The next section's start token follows it."""
    follows_space: bool = False
    """Whether the token before `start` is a bare space, which belongs to the phrase but is not matched."""

    @property
    def start_with_space(self) -> int:
        return self.start - 1 if self.follows_space else self.start

    @property
    def positions(self) -> list[int]:
        """The positions of the phrase's own tokens."""
        between = () if self.border is None else (self.border, self.border + 1)
        return [position for position in range(self.start, self.stop) if position not in between]


def _common_prefix(first: Ids, second: Ids) -> int:
    """Count the ids with which both sequences begin."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def _differing_range(ids: Ids, variants: Sequence[Ids]) -> tuple[int, int]:
    """Return the start and the stop of the range in which `ids` differ from the same sentence with other words."""
    start = min(_common_prefix(ids, variant) for variant in variants)
    stop = start
    for variant in variants:
        own, other = unpadded(ids, variant[-1:]), unpadded(variant, ids[-1:])
        stop = max(stop, len(own) - _common_prefix(own[::-1], other[::-1]))
    return start, stop


def tokens_before(encoder: Encoder, text: str, place: int) -> list[int]:
    """For each segment, count the tokens that come before the word boundary at character `place`."""
    shortened = encoder.tokenize(f"{text[:place].rstrip()} {_PLACEHOLDERS[0]}".strip())
    return [_common_prefix(whole, short) for whole, short in zip(encoder.tokenize(text), shortened, strict=True)]


class SpanFinder:
    """Locates phrases for one encoder.

    Two kinds of token say next to nothing alone and would blur a pattern: a bare space before a word, and the s of a
    plural. The finder learns their ids by tokenising everyday nouns.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._spaces: set[tuple[int, int]] = set()
        self._plural_endings: set[tuple[int, int]] = set()
        initials: dict[tuple[int, int], set[str]] = defaultdict(set)
        for noun in words.NOUNS[::3]:
            for segment, (singular, plural) in enumerate(zip(self.ids(noun), self.ids(f"{noun}s"), strict=True)):
                initials[segment, singular[0]].add(noun[0])
                if plural[:-1] == singular:
                    self._plural_endings.add((segment, plural[-1]))
        # Only a bare space can be the first token of words that begin with different letters.
        self._spaces = {token for token, letters in initials.items() if len(letters) > 2}

    def _text_positions(self, segment: int, ids: Ids) -> list[int]:
        """List all positions but those of the end and start tokens that CLIP puts between its sections."""
        section = self._encoder.section_length if segment == 0 else None
        starts = range(section, len(ids), section) if section else ()
        between = {position for start in starts for position in (start - 1, start)}
        return [position for position in range(len(ids)) if position not in between]

    def _span(self, segment: int, ids: Ids, variants: Sequence[Ids]) -> TokenSpan:
        positions = self._text_positions(segment, ids)
        text = tuple(ids[position] for position in positions)
        others = [tuple(one[position] for position in self._text_positions(segment, one)) for one in variants]
        start, stop = _differing_range(text, others)
        follows_space = stop - start > 1 and self.is_space(segment, text[start])
        if follows_space:
            start += 1
        if start == stop:
            place = positions[start] if start < len(positions) else len(ids)
            return TokenSpan((), place, place, len(unpadded(ids)))
        own = positions[start:stop]
        border = next((position for position in range(own[0], own[-1]) if position not in own), None)
        return TokenSpan(text[start:stop], own[0], own[-1] + 1, len(unpadded(ids)), border, follows_space)

    def spans(self, scene: str, phrase: str) -> list[tuple[TokenSpan, ...]]:
        """Put the phrase into each of the scene's slots, and return its span in each segment, slot by slot."""
        parts, found = scene.split(SLOT), []
        segments = self._encoder.tokenize(fill(scene, phrase))
        for slot in range(1, len(parts)):
            one_slot = phrase.join(parts[:slot]) + SLOT + phrase.join(parts[slot:])
            variants = [self._encoder.tokenize(fill(one_slot, word)) for word in _PLACEHOLDERS]
            by_segment = enumerate(zip(segments, *variants, strict=True))
            found.append(tuple(self._span(segment, ids, others) for segment, (ids, *others) in by_segment))
        return found

    def is_space(self, segment: int, token: int) -> bool:
        return (segment, token) in self._spaces

    def ids(self, phrase: str, scene: str = _PLAIN_SCENE) -> tuple[Ids, ...]:
        """Return the phrase's token ids in each segment."""
        return tuple(span.ids for span in self.spans(scene, phrase)[0])

    def singular_ids(self, phrase: str) -> tuple[Ids, ...]:
        """Return the phrase's token ids without the token of a plural's ending."""
        return tuple(
            ids[:-1] if (segment, ids[-1]) in self._plural_endings else ids
            for segment, ids in enumerate(self.ids(phrase))
            if ids
        )

    def continuations(self, text: str) -> list[set[int]]:
        """For each segment, find the tokens that continue a word, as "radish" does in "horseradish".

        A plural's ending does not count. Nor does anything but Latin letters: Chinese has no spaces, and a name may
        touch an emoji.
        """
        segments = self._encoder.tokenize(text)
        found: list[set[int]] = [set() for _ in segments]
        for word in _LATIN_WORD.finditer(text):
            starts, stops = (tokens_before(self._encoder, text, place) for place in word.span())
            for segment, (ids, start, stop) in enumerate(zip(segments, starts, stops, strict=True)):
                if start < stop:
                    first = start + 1 if self.is_space(segment, ids[start]) else start
                    end = stop - 1 if (segment, ids[stop - 1]) in self._plural_endings else stop
                    found[segment].update(range(first + 1, end))
        return found
