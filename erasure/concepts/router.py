"""The router: finds a concept in an encoded prompt, without the text (MapRoute, section 3.4, made token by token)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .encoding import Ids
from .examples import Kept, Mention

_BASIS = 8
_COMMON = 48
_MARGIN = 0.2
"""A threshold lies this far from the best score on the keep set towards the spelling's usual score."""
_SAFETY = 0.85
"""No threshold is above this share of the spelling's usual score: where the two sets overlap, recall wins."""
_FOREIGN = 0.4


@dataclass(frozen=True)
class Route:
    score: float
    threshold: float
    """Both belong to the spelling and the place that came closest to firing."""
    tokens: Tensor
    """Which rows are the concept's."""

    @property
    def margin(self) -> float:
        return self.score - self.threshold

    @property
    def fired(self) -> bool:
        return self.margin >= 0

    def summary(self) -> dict[str, float]:
        return {"score": round(self.score, 3), "threshold": round(self.threshold, 3)}


def _directions(rows: Tensor, basis: Tensor) -> Tensor:
    """Unit rows without what the empty prompt has too. A prompt weight only scales what is left, so it drops out."""
    return functional.normalize(rows - rows @ basis.T @ basis, dim=-1)


def _scores(directions: Tensor, prototypes: Tensor) -> Tensor:
    """How well a spelling matches at each place: the mean of its tokens' mean and least cosine."""
    if len(directions) < len(prototypes):
        return directions.new_full((1,), -1.0)
    cosines = (directions @ prototypes.T).unfold(0, len(prototypes), 1).diagonal(dim1=1, dim2=2)
    return cosines.mean(1).lerp(cosines.amin(1), 0.5)


def _familiarity(rows: Tensor, basis: Tensor) -> float:
    """Any prompt has a row, such as its start or end token, that lies largely in its own encoder's empty prompt."""
    return float((functional.normalize(rows, dim=-1) @ basis[:_BASIS].T).square().sum(-1).max())


@dataclass(frozen=True)
class Router:
    basis: Tensor
    """The main directions of the empty prompt's encoding, [8, width]."""
    prototypes: Tensor
    """A direction for each token of each spelling, one spelling after another, [tokens, width]."""
    lengths: Tensor
    thresholds: Tensor
    """The number of tokens and the least score that fires, for each spelling."""
    familiarity: Tensor
    """The least that a prompt from the right encoder showed in training."""

    def __post_init__(self) -> None:
        if not (
            self.basis.ndim == self.prototypes.ndim == 2
            and self.basis.shape[1] == self.prototypes.shape[1]
            and self.lengths.ndim == 1
            and self.lengths.shape == self.thresholds.shape
            and self.familiarity.numel() == 1
            and not self.lengths.is_floating_point()
            and 0 < self.lengths.sum() == len(self.prototypes)
            and self.lengths.min() > 0
            and self.prototypes.any(1).all()
            and self.thresholds.max() <= 1
        ):
            raise ValueError("its routing data is inconsistent")

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def fits(self, rows: Tensor) -> bool:
        """False where the rows evidently come from another encoder. Zeroed conditioning is nobody's, and fits."""
        if rows.shape[-1] != self.width:
            return False
        return not rows.any() or _familiarity(rows.float().cpu(), self.basis.float()) >= _FOREIGN * float(
            self.familiarity
        )

    def route(self, rows: Tensor) -> Route:
        """Look for the concept in one prompt's rows, [tokens, width]."""
        directions = _directions(rows.float().cpu(), self.basis.float())
        tokens = torch.zeros(len(rows), dtype=torch.bool)
        best = []
        spellings = self.prototypes.float().split(self.lengths.tolist())
        for prototypes, threshold in zip(spellings, self.thresholds.tolist(), strict=True):
            scores = _scores(directions, prototypes)
            best.append((float(scores.max()), threshold))
            for start in (scores >= threshold).nonzero().flatten().tolist():
                tokens[start : start + len(prototypes)] = True
        return Route(*max(best, key=lambda pair: pair[0] - pair[1]), tokens)


def fit_router(empty: Tensor, mentions: Sequence[Mention], kept: Sequence[Kept]) -> Router:
    _, strengths, directions = torch.linalg.svd(empty, full_matrices=False)
    basis = directions[:_BASIS][strengths[:_BASIS] > 1e-4 * strengths[0]].half().float()

    common = _directions(torch.cat([sentence.rows for sentence in kept]), basis)
    basis = torch.cat([basis, torch.linalg.eigh(common.T @ common)[1][:, -_COMMON:].T]).half().float()

    samples: dict[tuple[int, Ids], list[Tensor]] = defaultdict(list)
    for mention in mentions:
        for stream, passage in enumerate(mention.passages):
            samples[stream, passage.phrase].append(_directions(passage.rows[passage.start : passage.stop], basis))

    others = _directions(torch.cat([sentence.rows for sentence in kept]), basis)
    prototypes, thresholds = [], []
    for own in samples.values():
        total = torch.stack(own).sum(0)
        prototypes.append(functional.normalize(total, dim=-1))
        # Each sample is scored against the others alone, as a new prompt would be.
        held_out = [functional.normalize(total - sample, dim=-1) if len(own) > 1 else sample for sample in own]
        usual = float(torch.cat([_scores(*pair) for pair in zip(own, held_out, strict=True)]).mean())
        rival = float(_scores(others, prototypes[-1]).max())
        thresholds.append(min(rival + _MARGIN * (usual - rival), _SAFETY * usual))
    return Router(
        basis.half(),
        torch.cat(prototypes).half(),
        torch.tensor([len(prototype) for prototype in prototypes]),
        torch.tensor(thresholds),
        torch.tensor(min(_familiarity(sentence.rows, basis) for sentence in kept)),
    )
