"""What training needs of a text encoder, and how words are found among its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..concepts.sentences import fill

Ids = tuple[int, ...]

LEAN, ROOMY = 12, 64
"""Amounts of padding, which is most of an encode's cost. The first does for a sentence, the second for a few words."""


@dataclass(frozen=True)
class Encoded:
    hidden_states: Tensor
    """[tokens, width], in float32 on the CPU."""
    pooled: Tensor | None
    streams: tuple[Ids, ...]
    """The token ids behind the rows. Most encoders have one stream; SD3 sets CLIP's rows before T5's."""

    def split(self) -> tuple[Tensor, ...]:
        return self.hidden_states.split([len(ids) for ids in self.streams])


class Encoder(Protocol):
    name: str
    device: torch.device
    lanes: tuple[tuple[slice, ...], ...]
    """For each stream, the channels of each model that writes into its rows. SDXL's two can be given two prompts."""

    def encode(self, text: str, padding: int | None = None) -> Encoded:
        """With at most that much padding, or all that the encoder adds."""

    def tokenize(self, text: str) -> tuple[Ids, ...]:
        """`encode(text).streams`, without the cost."""

    def common_words(self) -> Sequence[str]:
        """Several thousand words that prompts use."""

    def takes_whole(self, text: str) -> bool:
        """False where the text would be cut into pieces, as CLIP cuts it every 77 tokens."""


@dataclass(frozen=True)
class Slot:
    """Tokens `start:stop` of one stream are the phrase in a scene's slot; from `end` on it is padding."""

    phrase: Ids
    start: int
    stop: int
    end: int


def unpadded(ids: Ids, padding: Sequence[int] = ()) -> Ids:
    length = len(ids)
    while length and ids[length - 1] in (ids[-1], *padding):
        length -= 1
    return ids[:length]


def _shared(first: Ids, second: Ids) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _slot(ids: Ids, blanks: Sequence[Ids]) -> Slot:
    """Where `ids` differs from the same sentence with other words in its slot."""
    start = min(_shared(ids, blank) for blank in blanks)
    stop = start
    for blank in blanks:
        own, other = unpadded(ids, blank[-1:]), unpadded(blank, ids[-1:])
        stop = max(stop, len(own) - _shared(own[::-1], other[::-1]))
    return Slot(ids[start:stop], start, stop, len(unpadded(ids)))


def slots(encoder: Encoder, scene: str, phrase: str) -> tuple[Slot, ...]:
    """Where the phrase is in each stream, when it stands in the scene."""
    own, *blanks = (encoder.tokenize(fill(scene, word)) for word in (phrase, "this", "some"))
    return tuple(_slot(ids, others) for ids, *others in zip(own, *blanks, strict=True))


def tokens_before(encoder: Encoder, text: str, place: int) -> list[int]:
    """For each stream, how many tokens of the text come before the word boundary at character `place`."""
    cut = encoder.tokenize(f"{text[:place].rstrip()} this".strip())
    return [*map(_shared, encoder.tokenize(text), cut)]
