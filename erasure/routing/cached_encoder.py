"""An encoder with the keep set, which is encoded once and serves every concept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..concepts import sentences
from ..concepts.concept import Concept
from ..reporting.errors import ErasureError
from ..reporting.progress import Tick
from ..storage.digests import tensor_digest
from ..storage.store import Store, recent
from .dictionary import Dictionary, encode_entries
from .encoding import LEAN, ROOMY, Encoded, Encoder, unpadded
from .normaliser import Normaliser, Sample, fit_normaliser
from .token_spans import Pieces

PADDED_EVERY = 6
"""One sentence in this many has all its padding. The others are lean."""
_PADDING_ROWS = 3
_PROBE = "a red kite above an old stone bridge, early in the morning"
_SHARED = 128
_ENCODERS_CACHED = 3
_CACHE_VERSION = "2a"
"""Raise it when the same texts would give other contents."""


@dataclass(frozen=True)
class Kept:
    """A sentence that must be left alone, with most of its padding cut, and as the normaliser sees it."""

    hidden_states: Tensor
    pooled: Tensor | None
    directions: Tensor
    joined: Tensor


def _sample(encoded: Encoded, joined: Sequence[set[int]]) -> Sample:
    parts = []
    for rows, ids, tokens in zip(encoded.split(), encoded.streams, joined, strict=True):
        end = len(unpadded(ids))
        index = [*range(end), *range(end, len(ids), max((len(ids) - end) // _PADDING_ROWS, 1))]
        parts.append((rows[index], torch.tensor([row in tokens for row in index]), torch.tensor(index) > end))
    return Sample(*map(torch.cat, zip(*parts, strict=True)))


def _kept(rows: Tensor, pooled: Tensor | None, normaliser: Normaliser) -> Kept:
    return Kept(rows, pooled, normaliser.directions(rows), normaliser.joined(rows))


class CachedEncoder:
    def __init__(self, encoder: Encoder, cache: Path | None = None) -> None:
        """With a `cache` folder, the keep set outlives the process."""
        self.base, self._cache = encoder, cache
        self.encode_shared = lru_cache(_SHARED)(self.encode)
        """For sentences with a replacement, which most concepts of a kind have in common."""
        self._common_words: Dictionary | None = None
        self._own_words: tuple[Sequence[str], Dictionary] | None = None

    def encode(self, text: str, padding: int | None = None) -> Encoded:
        encoded = self.base.encode(text, padding)
        if not encoded.hidden_states.isfinite().all():
            raise ErasureError("The text encoder's output is not finite. Load it in a higher precision.")
        return encoded

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces(self.base)

    @cached_property
    def empty(self) -> Tensor:
        return self.encode("").hidden_states

    @cached_property
    def _probe(self) -> Encoded:
        return self.encode(_PROBE)

    @cached_property
    def signature(self) -> list[float]:
        """A few numbers that differ between encoders, and between versions of one."""
        parts = zip(self._probe.split(), self._probe.streams, strict=True)
        rows = torch.cat([rows[: len(unpadded(ids))][-6:] for rows, ids in parts])
        return torch.nn.functional.normalize(rows)[:, :: rows.shape[1] // 16].flatten().tolist()

    @cached_property
    def _store(self) -> Store | None:
        """An encoder is known by its exact answer, so that no patched one gets another's rows."""
        name = tensor_digest(self._probe.hidden_states, self._probe.pooled)[:16]
        return recent(self._cache, name, _ENCODERS_CACHED) if self._cache else None

    def _remembered(self, name: str, key: Sequence[str], compute: Callable[[], Any]) -> Any:
        return self._store.remember(name, [_CACHE_VERSION, *key], compute) if self._store else compute()

    @property
    def normaliser(self) -> Normaliser:
        return self._common[0]

    def _encode_keep_set(self) -> list[tuple[dict[str, Tensor], Tensor | None]]:
        found = []
        for index, text in enumerate(sentences.keep_set()):
            encoded = self.encode(text, (LEAN if text.count(" ") > 2 else ROOMY) if index % PADDED_EVERY else None)
            found.append((vars(_sample(encoded, self.pieces.continuations(text))), encoded.pooled))
        return found

    @cached_property
    def _common(self) -> tuple[Normaliser, dict[str, Kept]]:
        texts = sentences.keep_set()
        found = self._remembered("sentences", texts, self._encode_keep_set)
        normaliser = fit_normaliser(self.empty, [Sample(**parts) for parts, _ in found])
        kept = [_kept(parts["hidden_states"], pooled, normaliser) for parts, pooled in found]
        return normaliser, dict(zip(texts, kept, strict=True))

    def kept(self, encoded: Encoded) -> Kept:
        return _kept(_sample(encoded, [set()] * len(encoded.streams)).hidden_states, encoded.pooled, self.normaliser)

    def keep_set(self, concept: Concept) -> list[Kept]:
        return [self._common[1][text] for text in sentences.without(concept, sentences.keep_set())]

    def _dictionary(self, name: str, own: Sequence[str], tick: Tick) -> Dictionary:
        def encode() -> dict[str, Any]:
            return encode_entries(self.base, self.normaliser, own or self.base.common_words(), tick)

        key = [tensor_digest(*vars(self.normaliser).values())[:16], *own]
        return Dictionary(self.base, **self._remembered(name, key, encode))

    def dictionaries(self, own: Sequence[str], tick: Tick) -> list[Dictionary]:
        """The common words, and `own`, the entries of the user's keep file."""
        self._common_words = self._common_words or self._dictionary("common words", (), tick)
        if own and (self._own_words is None or self._own_words[0] != own):
            self._own_words = own, self._dictionary("keep file", own, tick)
        return [self._common_words, *([self._own_words[1]] if own and self._own_words else [])]
