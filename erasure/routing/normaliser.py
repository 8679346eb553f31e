"""Remove what all hidden states of an encoder have in common. All routers for an encoder share one normaliser."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .probes import whitened

_EMPTY = 8
_COMMON = 48
_RIDGE = 0.3
_JOINED = 0.5
_FOREIGN = 0.4
_MOSTLY = 0.9
SLACK = 16
"""Rows after the last sure word that are not yet taken for padding: a word with a low weight looks much like it."""


@dataclass(frozen=True)
class Sample:
    """Rows of a sentence, with what is known of each."""

    hidden_states: Tensor
    joined: Tensor
    padding: Tensor


def _unit(rows: Tensor) -> Tensor:
    return functional.normalize(rows, dim=-1)


def _without(rows: Tensor, basis: Tensor) -> Tensor:
    return rows - rows @ basis.T @ basis


def _share(rows: Tensor, basis: Tensor) -> Tensor:
    return (_unit(rows) @ basis.T).square().sum(-1)


@dataclass(frozen=True, eq=False)
class Normaliser:
    scale: Tensor
    """Evens out the channels, a few of which are huge in language models. [width]"""
    empty: Tensor
    common: Tensor
    """The main directions of the empty prompt, and then of any text. [directions, width]"""
    probes: Tensor
    """Linear readings of whether a row goes on with a word, and of whether it is padding. [2, width]"""
    floors: Tensor
    """The least share that a prompt's best row has in `empty`, and that any row of text has in both."""

    def __post_init__(self) -> None:
        shapes = (self.scale.shape, self.empty.shape[1:], self.common.shape[1:], self.probes.shape[1:])
        if self.scale.ndim != 1 or len(set(shapes)) > 1 or len(self.probes) != 2 or self.floors.shape != (2,):
            raise ValueError("its routing data is inconsistent")
        if not self.scale.all():
            raise ValueError("its routing data is zero")

    @property
    def width(self) -> int:
        return len(self.scale)

    def _own(self, rows: Tensor) -> Tensor:
        """Without what the empty prompt has too. A prompt weight only scales what is left, so it drops out."""
        return _unit(_without(rows * self.scale, self.empty))

    def directions(self, rows: Tensor) -> Tensor:
        """What tells each row from other words, as a unit vector."""
        return _unit(_without(self._own(rows), self.common))

    def joined(self, rows: Tensor) -> Tensor:
        return self._own(rows) @ self.probes[0] > _JOINED

    def end(self, rows: Tensor) -> int:
        """From this row on there is only padding."""
        words = ((_unit(rows * self.scale) @ self.probes[1] < 0.5) & rows.any(-1)).nonzero()
        return min(len(rows), int(words.max()) + 1 + SLACK if len(words) else SLACK)

    def is_text(self, rows: Tensor) -> Tensor:
        """False for zeroed rows, and for those that another model made from an image."""
        return _share(rows * self.scale, torch.cat([self.empty, self.common])) >= self.floors[1]

    def fits(self, rows: Tensor) -> bool:
        """A prompt has a row, such as its start or end token, that lies largely in its own encoder's empty prompt.

        An average of two prompts may have lost that row, but nearly all of its rows are still text.
        """
        if rows.shape[-1] != self.width:
            return False
        if not rows.any() or _share(rows * self.scale, self.empty).max() >= _FOREIGN * self.floors[0]:
            return True
        return bool(self.is_text(rows[rows.any(-1)]).float().mean() > _MOSTLY)


def _main_directions(rows: Tensor, count: int) -> Tensor:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        _, strengths, directions = torch.svd_lowrank(rows, min(2 * count, *rows.shape), niter=4)
    return directions.T[:count][strengths[:count] > 1e-3 * strengths[0]]


def _probe(rows: Tensor, labels: Tensor) -> Tensor:
    return whitened(labels.float()[None] @ rows, rows, _RIDGE)[0]


def fit_normaliser(empty: Tensor, samples: Sequence[Sample]) -> Normaliser:
    rows, joined, padding = (torch.cat(column) for column in zip(*(vars(one).values() for one in samples), strict=True))
    spread = _unit(rows[~padding]).std(0)
    usual = spread[spread > 0].median()
    scale = usual / spread.clamp(min=usual)
    rows = rows * scale
    blank = _main_directions(_unit(empty * scale), _EMPTY)
    own = _unit(_without(rows, blank))
    common = _main_directions(own[~padding], min(_COMMON, rows.shape[1] // 8))
    basis = torch.cat([blank, common])
    # A row from elsewhere has the share that chance gives it. The floor lies between that and the plainest word's.
    chance, plainest = len(basis) / rows.shape[1], _share(rows[rows.any(-1)], basis).quantile(0.01)
    floors = min(_share(one.hidden_states * scale, blank).max() for one in samples), (chance * plainest).sqrt()
    probes = _probe(own, joined), _probe(_unit(rows), padding)
    return Normaliser(
        *(part.half().float() for part in (scale, blank, common, torch.stack(probes), torch.stack(floors)))
    )
