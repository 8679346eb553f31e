"""A prompt, prepared so that patterns can slide along it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .matches import Match
from .normaliser import Normaliser
from .router import sliding_scores
from .settings import ROUTER

_SAME_TOKEN = 1e-3
"""Two hidden states that differ by less than this share of their length differ only by rounding."""


def _section_starts(hidden_states: Tensor) -> Tensor:
    """Find the start tokens of CLIP's later sections. CLIP reads left to right, so they all equal the first token."""
    distances = (hidden_states[2:] - hidden_states[0]).norm(dim=-1)
    return (distances < _SAME_TOKEN * hidden_states[0].norm()).nonzero().flatten() + 2


@dataclass(frozen=True)
class SearchText:
    """A prompt's tokens up to its padding, as the normaliser sees them.

    CLIP cuts a long prompt into sections, even in the middle of a name. Such a prompt is laid out twice: as it is, and
    then without the end and start tokens between its sections.
    """

    directions: Tensor
    continues_word: Tensor
    positions: list[int]
    """For each of these tokens, its position in the prompt."""
    leniency: float
    """The share of a pattern's threshold that a match needs in this prompt."""

    @classmethod
    def of(cls, hidden_states: Tensor, normaliser: Normaliser) -> "SearchText":
        words = hidden_states[: normaliser.padding_start(hidden_states)]
        positions = list(range(len(words)))
        starts = _section_starts(words).tolist()
        if starts:
            between = {*starts, *(start - 1 for start in starts)}
            positions += [position for position in positions if position not in between]
        is_terse = len(words) <= ROUTER.terse_tokens + ROUTER.padding_slack
        directions, continues_word = normaliser.directions(words), normaliser.continues_word(words)
        return cls(directions[positions], continues_word[positions], positions, ROUTER.terse_share if is_terse else 1)

    def scores(self, prototypes: Tensor) -> Tensor:
        """Score patterns of one length, [patterns, tokens, width], at every start. The result is [patterns, starts]."""
        return sliding_scores(prototypes.float(), self.directions, self.continues_word)

    def matches(self, scores: Tensor, thresholds: Tensor, length: int) -> list[Match]:
        """List the places where `scores` reach `thresholds`. Each match's `pattern` is its index in `scores`."""
        found = []
        for pattern, start in torch.nonzero(scores >= thresholds[:, None]).tolist():
            own = self.positions[start : start + length]
            if own == sorted(own):  # otherwise it runs from the first layout into the second
                border = next((position for position in range(own[0], own[-1]) if position not in own), None)
                found.append(Match(own[0], own[-1] + 1, pattern, float(scores[pattern, start]), border))
        return found
