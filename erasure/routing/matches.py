"""What a router found in a prompt, and how overlapping matches are settled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .router import Role, Router


class Match(NamedTuple):
    """The prompt's tokens `start:stop` match the router's pattern number `pattern`."""

    start: int
    stop: int
    pattern: int
    score: float
    border: int | None = None
    """Where CLIP's end token lies, if it cut the match in two. The next section's start token follows it."""

    def overlaps(self, other: "Match") -> bool:
        return self.start < other.stop and other.start < self.stop

    def covers(self, other: "Match") -> bool:
        return self.start <= other.start and other.stop <= self.stop


@dataclass(frozen=True)
class Route:
    """One router's answer for one prompt."""

    score: float = -1.0
    threshold: float = 1.0
    """The score and the threshold belong to the pattern that came closest to matching, if any came near."""
    matches: tuple[Match, ...] = ()
    pooled: bool = False
    """Whether the pooled vector shows the concept."""
    imposed: bool = False
    """Whether the concept was chosen by something other than its router, such as the paper's top-k rule."""

    @property
    def margin(self) -> float:
        return self.score - self.threshold

    @property
    def fired(self) -> bool:
        return bool(self.matches) or self.pooled or self.imposed


def _is_protected(router: Router, match: Match, others: Sequence[Match]) -> bool:
    for other in others:
        role = int(router.roles[other.pattern])
        if other.covers(match) and (role == Role.CONTAINER or (role == Role.RIVAL and other.score > match.score)):
            return True
    return False


def concept_matches(router: Router, candidates: Sequence[Match]) -> tuple[Match, ...]:
    """Keep the concept's own matches that no hard negative protects, in the prompt's order.

    Of matches that overlap, the longest stays, and of equally long ones the best.
    """
    chosen: list[Match] = []
    for match in sorted(candidates, key=lambda one: (one.stop - one.start, one.score), reverse=True):
        if router.roles[match.pattern] != Role.CONCEPT or _is_protected(router, match, candidates):
            continue
        if not any(match.overlaps(other) for other in chosen):
            chosen.append(match)
    return tuple(sorted(chosen, key=lambda one: one.start))
