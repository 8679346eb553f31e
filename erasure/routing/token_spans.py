"""How an encoder cuts words into tokens. It is found by trying, since every tokenizer marks that in its own way."""

import re
from collections import defaultdict
from dataclasses import replace

from ..concepts import words
from .encoding import Encoder, Slot, slots, tokens_before

_SCENE = "we saw {} today"


class Pieces:
    """Two kinds of token say next to nothing alone, and would blur a pattern: a bare space, and a plural's s."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        initials: dict[tuple[int, int], set[str]] = defaultdict(set)
        self._endings: set[tuple[int, int]] = set()
        for noun in words.NOUNS[::3]:
            for stream, (one, many) in enumerate(
                zip(*(slots(encoder, _SCENE, form) for form in (noun, f"{noun}s")), strict=True)
            ):
                initials[stream, one.phrase[0]].add(noun[0])
                if many.phrase[:-1] == one.phrase:
                    self._endings.add((stream, many.phrase[-1]))
        self._spaces = {token for token, letters in initials.items() if len(letters) > 2}

    def slots(self, scene: str, phrase: str) -> tuple[Slot, ...]:
        """Without a bare space in front."""
        return tuple(
            replace(slot, phrase=slot.phrase[1:], start=slot.start + 1)
            if len(slot.phrase) > 1 and (stream, slot.phrase[0]) in self._spaces
            else slot
            for stream, slot in enumerate(slots(self._encoder, scene, phrase))
        )

    def tokens(self, phrase: str, scene: str = _SCENE) -> tuple[tuple[int, ...], ...]:
        return tuple(slot.phrase for slot in self.slots(scene, phrase))

    def stems(self, phrase: str) -> tuple[tuple[int, ...], ...]:
        """The phrase's tokens without a plural's ending."""
        return tuple(
            ids[: -1 if (stream, ids[-1]) in self._endings else None]
            for stream, ids in enumerate(self.tokens(phrase))
            if ids
        )

    def continuations(self, text: str) -> list[set[int]]:
        """For each stream, the tokens that make the word before them another word."""
        streams = self._encoder.tokenize(text)
        found: list[set[int]] = [set() for _ in streams]
        for word in re.finditer(r"[^\W\d_]+", text):
            bounds = (tokens_before(self._encoder, text, place) for place in word.span())
            for stream, (ids, start, stop) in enumerate(zip(streams, *bounds, strict=True)):
                if start < stop:
                    first, last = (
                        start + ((stream, ids[start]) in self._spaces),
                        stop - ((stream, ids[stop - 1]) in self._endings),
                    )
                    found[stream].update(range(first + 1, last))
        return found
