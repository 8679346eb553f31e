"""A large dictionary, encoded once, in which each concept finds the words that the encoder takes to be most like it."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor

from ..concepts import sentences
from ..reporting.progress import Tick
from .encoding import LEAN, Encoder, tokens_before, unpadded
from .normaliser import Normaliser
from .router import scores

_PACK = 20


def encode_entries(encoder: Encoder, normaliser: Normaliser, entries: Sequence[str], tick: Tick) -> dict[str, Any]:
    """A `Dictionary`'s fields, without its encoder."""
    entries = Random(0).sample(entries, len(entries))  # in a sorted list, each word is read in the light of its like
    starts, parts, count = [], [], 0
    for index, text in enumerate(sentences.packed(entries, _PACK)):
        encoded = encoder.encode(text, LEAN)
        for stream, (rows, ids) in enumerate(zip(encoded.split(), encoded.streams, strict=True)):
            starts.append((count, index * _PACK, stream))
            parts.append(normaliser.directions(rows[: len(unpadded(ids))]).bfloat16())
            count += len(parts[-1])
        tick()
    return {"entries": entries, "starts": starts, "directions": torch.cat(parts)}


@dataclass(frozen=True)
class Dictionary:
    encoder: Encoder
    entries: Sequence[str]
    starts: Sequence[tuple[int, int, int]]
    """For each stream of each prompt: its first row among all, the prompt's first entry, and the stream."""
    directions: Tensor

    def _entry(self, row: int) -> str:
        start, first, stream = self.starts[bisect_right(self.starts, row, key=lambda place: place[0]) - 1]
        entries = self.entries[first : first + _PACK]

        def begins(count: int) -> int:
            return tokens_before(self.encoder, ", ".join(entries), len(", ".join([*entries[:count], ""])))[stream]

        return entries[max(bisect_right(range(len(entries)), row - start, key=begins) - 1, 0)]

    def nearest(self, prototypes: Sequence[Tensor], least: float, count: int) -> list[tuple[float, str]]:
        """The entries that score best on any of the patterns, with their scores."""
        cosines = torch.cat([torch.cat([*prototypes]) @ part.float().T for part in self.directions.split(4096)], 1)
        best, apart = torch.zeros(cosines.shape[1]), torch.zeros(cosines.shape[1], dtype=torch.bool)
        for own in cosines.split([len(tokens) for tokens in prototypes]):
            found = scores(own[None], apart)[0]
            best[: len(found)] = best[: len(found)].maximum(found)
        values, rows = best.topk(min(count, len(best)))
        return [
            (value, self._entry(row))
            for value, row in zip(values.tolist(), rows.tolist(), strict=True)
            if value >= least
        ]
