"""What training needs of a text encoder, and how a phrase is found among its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from .sentences import fill

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Encoded:
    rows: Tensor
    """[tokens, width], in float32 on the CPU."""
    pooled: Tensor | None
    streams: tuple[Ids, ...]
    """The token ids behind the rows. Most encoders have one stream; SD3 sets CLIP's rows before T5's."""

    def split(self) -> tuple[Tensor, ...]:
        return self.rows.split([len(ids) for ids in self.streams])


class Encoder(Protocol):
    name: str

    def encode(self, text: str) -> Encoded: ...

    def tokenize(self, text: str) -> tuple[Ids, ...]:
        """`encode(text).streams`, without the cost."""

    def takes_whole(self, text: str) -> bool:
        """False where the text would be cut into pieces, as CLIP cuts it every 77 tokens."""


@dataclass(frozen=True)
class Passage:
    """One stream of an encoded sentence. Rows `start:stop` are the phrase in its slot; from `end` on it is padding."""

    rows: Tensor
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


def _span(ids: Ids, blanks: Sequence[Ids]) -> tuple[int, int]:
    """Where `ids` differs from the same sentence with other words in its slot."""
    start = min(_shared(ids, blank) for blank in blanks)
    stop = start
    for blank in blanks:
        own, other = unpadded(ids, blank[-1:]), unpadded(blank, ids[-1:])
        stop = max(stop, len(own) - _shared(own[::-1], other[::-1]))
    return start, stop


def passages(encoder: Encoder, encoded: Encoded, scene: str, phrase: str) -> list[Passage]:
    """Find the phrase in each stream of `encoded`, which is the scene with that phrase in its slot."""
    blanks = [encoder.tokenize(fill(scene, word)) for word in ("this", "some")]
    found = []
    for rows, ids, *others in zip(encoded.split(), encoded.streams, *blanks, strict=True):
        start, stop = _span(ids, others)
        found.append(Passage(rows, ids[start:stop], start, stop, len(unpadded(ids))))
    return found
