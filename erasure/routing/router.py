"""The router: finds a concept in an encoded prompt, without the text (MapRoute, section 3.4, made token by token)."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..storage.digests import tensor_digest
from .normaliser import Normaliser

ERASE, RIVAL, CONTAINER = range(3)
"""A pattern's role. The concept's come first. A rival, such as "fox" for "wolf", spares rows that it fits better; a
container, such as "hot dog" for "dog", spares all that it covers."""

_LENSES: WeakValueDictionary[str, Normaliser] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Router:
    normaliser: Normaliser
    prototypes: Tensor
    """A direction for each token of each pattern, one pattern after another. [tokens, width]"""
    lengths: Tensor
    thresholds: Tensor
    roles: Tensor
    """For each pattern: its number of tokens, the least score that matches, and its role."""
    pooled: Tensor
    """A linear reading of the unit pooled vector, then its offset and its threshold. Empty if the encoder has none."""

    def __post_init__(self) -> None:
        if not (
            self.prototypes.shape[1:] == (self.normaliser.width,)
            and self.lengths.ndim == self.pooled.ndim == 1
            and self.lengths.shape == self.thresholds.shape == self.roles.shape
            and self.lengths.dtype == self.roles.dtype == torch.int64
            and 0 < self.lengths.sum() == len(self.prototypes)
            and self.lengths.min() > 0
            and self.prototypes.any(1).all()
            and self.thresholds.max() <= 1
            and self.roles[0] == ERASE
            and not (self.roles.diff() < 0)[self.roles[1:] == ERASE].any()
            and len(self.pooled) not in (1, 2)
        ):
            raise ValueError("its routing data is inconsistent")

    def tensors(self) -> dict[str, Tensor]:
        own = {name: value for name, value in vars(self).items() if name != "normaliser"}
        return own | {f"lens.{name}": value.half() for name, value in vars(self.normaliser).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Router":
        """Read a stored router. Equal normalisers become one object, so that a prompt is normalised only once."""
        parts = [tensors[f"lens.{field.name}"].half() for field in fields(Normaliser)]
        normaliser = _LENSES.get(key := tensor_digest(*parts)) or Normaliser(*(part.float() for part in parts))
        _LENSES[key] = normaliser
        return cls(normaliser, *(tensors[field.name] for field in fields(cls)[1:]))


def scores(cosines: Tensor, joined: Tensor) -> Tensor:
    """How well each pattern matches at each place: halfway between its tokens' mean and least cosine.

    From [patterns, length, rows] to [patterns, places]. A match inside a longer word scores nothing.
    """
    length = cosines.shape[1]
    if cosines.shape[2] < length:
        return cosines.new_zeros(len(cosines), 1)
    aligned = cosines.unfold(2, cosines.shape[2] - length + 1, 1).diagonal(dim1=1, dim2=2)
    inside = joined[: aligned.shape[1]] | torch.cat([joined[length:], joined.new_zeros(1)])
    return aligned.mean(2).lerp(aligned.amin(2), 0.5).masked_fill(inside, 0)
