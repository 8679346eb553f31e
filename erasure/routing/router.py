"""A router finds one concept in an encoded prompt, without the text (MapRoute, section 3.4, made token by token).

It holds a pattern for each way in which the concept's names are tokenised. A pattern is one prototype direction for
each token, and it matches where the prompt's tokens point the same ways.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..storage.digests import tensor_digest
from ..storage.tensors import with_prefix, without_prefix
from .normaliser import Normaliser
from .probes import LinearProbe

_NORMALISER_PREFIX = "lens."
_NORMALISERS: WeakValueDictionary[str, Normaliser] = WeakValueDictionary()


class Role(IntEnum):
    """What a match of a pattern means. Files store these numbers."""

    CONCEPT = 0
    RIVAL = 1
    """A similar word, such as "fox" for "wolf". It protects the tokens that it fits better than the concept does."""
    CONTAINER = 2
    """A kept phrase that contains the name, such as "hot dog" for "dog". It protects all tokens that it covers."""


@dataclass(frozen=True, eq=False)
class Router:
    normaliser: Normaliser
    prototypes: Tensor
    """The direction of each token of each pattern, one pattern after another, [tokens, width].

    A zero direction is a wildcard, which any token fits. It stands for a bare space inside a name.
    """
    lengths: Tensor
    """The number of tokens in each pattern."""
    thresholds: Tensor
    """The least score at which each pattern matches."""
    roles: Tensor
    """Each pattern's `Role`. The concept's own patterns come first."""
    pooled_probe: LinearProbe | None
    """It reads the concept from the pooled vector, scaled to length 1, if the encoder has one."""

    def __post_init__(self) -> None:
        if not (
            self.prototypes.shape[1:] == (self.normaliser.width,)
            and self.lengths.ndim == 1
            and self.lengths.shape == self.thresholds.shape == self.roles.shape
            and self.lengths.dtype == self.roles.dtype == torch.int64
            and 0 < self.lengths.sum() == len(self.prototypes)
            and self.lengths.min() > 0
            and all(pattern[0].any() for pattern in self.patterns())
            and self.thresholds.max() <= 1
            and self.concept_patterns > 0
            and (self.roles[: self.concept_patterns] == Role.CONCEPT).all()
        ):
            raise ValueError("its routing data is inconsistent")

    @property
    def concept_patterns(self) -> int:
        return int((self.roles == Role.CONCEPT).sum())

    def patterns(self) -> tuple[Tensor, ...]:
        """Return each pattern's prototypes, [tokens, width]."""
        return self.prototypes.split(self.lengths.tolist())

    def tensors(self) -> dict[str, Tensor]:
        """Return the router as files store it. Each file carries its own copy of the normaliser."""
        return {
            "prototypes": self.prototypes,
            "lengths": self.lengths,
            "thresholds": self.thresholds,
            "roles": self.roles,
            "pooled": self.pooled_probe.to_tensor() if self.pooled_probe else torch.zeros(0),
            **with_prefix(_NORMALISER_PREFIX, self.normaliser.to_tensors()),
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Router":
        """Read a stored router. Equal normalisers become one object, so that a prompt is normalised only once."""
        stored = without_prefix(_NORMALISER_PREFIX, tensors)
        key = tensor_digest(*(stored[name].half() for name in sorted(stored)))
        normaliser = _NORMALISERS.get(key) or Normaliser.from_tensors(stored)
        _NORMALISERS[key] = normaliser
        pooled_probe = LinearProbe.from_tensor(tensors["pooled"]) if tensors["pooled"].numel() else None
        return cls(
            normaliser, tensors["prototypes"], tensors["lengths"], tensors["thresholds"], tensors["roles"], pooled_probe
        )


def score(cosines: Tensor, prototypes: Tensor) -> Tensor:
    """Combine the cosines of a pattern's tokens, [..., tokens], into one score: halfway between mean and minimum.

    Tokens whose `prototypes` [..., tokens, width] are wildcards do not count.
    """
    counts = prototypes.any(-1)
    mean = (cosines * counts).sum(-1) / counts.sum(-1)
    return (mean + cosines.masked_fill(~counts, 1).amin(-1)) / 2


def sliding_scores(prototypes: Tensor, directions: Tensor, continues_word: Tensor) -> Tensor:
    """Score patterns [patterns, tokens, width] at every position of a prompt's `directions` [prompt tokens, width].

    The result is [patterns, start positions]. A match that begins or ends inside a word scores 0.
    """
    patterns, length, _ = prototypes.shape
    starts = len(directions) - length + 1
    if starts < 1:
        return directions.new_zeros(patterns, 1)
    cosines = prototypes @ directions.T
    aligned = torch.stack([cosines[:, token, token : token + starts] for token in range(length)], dim=-1)
    begins_inside = continues_word[:starts]
    ends_inside = torch.cat([continues_word[length:], continues_word.new_zeros(1)])
    return score(aligned, prototypes[:, None]).masked_fill(begins_inside | ends_inside, 0)


def scores_of_each(patterns: Sequence[Tensor], directions: Tensor, continues_word: Tensor) -> list[Tensor]:
    """Score patterns of any lengths, in one product for each length. Return each one's scores [start positions]."""
    scores: dict[int, Tensor] = {}
    for length in {len(pattern) for pattern in patterns}:
        numbers = [number for number, pattern in enumerate(patterns) if len(pattern) == length]
        stacked = torch.stack([patterns[number] for number in numbers])
        scores |= zip(numbers, sliding_scores(stacked, directions, continues_word), strict=True)
    return [scores[number] for number in range(len(patterns))]
