"""Any number of routers, asked at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ..reporting.errors import ErasureError
from .normaliser import SLACK, Normaliser
from .prompt import EncodedPrompt
from .router import CONTAINER, ERASE, RIVAL, Router, scores

NEAR = 0.1
"""A pattern that scores this little under its threshold is a near miss."""
_FAINT = 0.8
_TERSE, _TERSE_ROWS = 0.85, SLACK + 11
"""In a prompt of a few tokens, each colours the others more, and there are few places for a false match."""


class Match(NamedTuple):
    """Rows `start:stop` are one of a router's patterns."""

    start: int
    stop: int
    pattern: int
    score: float

    def overlaps(self, other: "Match") -> bool:
        return self.start < other.stop and other.start < self.stop


@dataclass(frozen=True)
class Route:
    score: float
    threshold: float
    """Both belong to the pattern and the place that came closest to firing, if any came near."""
    matches: tuple[Match, ...] = ()
    pooled: bool = False
    """Whether the pooled vector holds the concept."""

    @property
    def margin(self) -> float:
        return self.score - self.threshold

    @property
    def fired(self) -> bool:
        return bool(self.matches) or self.pooled


class ForeignPromptError(Exception):
    """The prompt evidently comes from another encoder than the router at `index` was fitted to."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True)
class _Bank:
    """The patterns of one length, behind one normaliser."""

    prototypes: Tensor
    firsts: Tensor
    """Their first tokens, in float32."""
    thresholds: Tensor
    owners: Tensor
    patterns: Tensor
    erases: Tensor

    def ceilings(self, directions: Tensor) -> Tensor:
        """The most that each pattern can score, given its first token's best cosine. That rules out nearly all."""
        first, length = (self.firsts @ directions.T).amax(1), self.prototypes.shape[1]
        return first.lerp((first + length - 1) / length, 0.5)


def _bank(entries: Sequence[tuple[Tensor, float, int, int, bool]]) -> _Bank:
    tokens, *columns = zip(*entries, strict=True)
    return _Bank(prototypes := torch.stack(tokens), prototypes[:, 0].float(), *map(torch.tensor, columns))


def _settled(router: Router, found: Sequence[Match]) -> tuple[Match, ...]:
    """The concept's matches that nothing spares. Of those that overlap, the longest and then the best stays."""

    def spares(other: Match, match: Match) -> bool:
        role, covers = router.roles[other.pattern], other.start <= match.start and match.stop <= other.stop
        return bool(covers and (role == CONTAINER or (role == RIVAL and other.score > match.score)))

    chosen: list[Match] = []
    for match in sorted(found, key=lambda one: (one.start - one.stop, -one.score)):
        if router.roles[match.pattern] == ERASE and not any(spares(other, match) for other in found):
            chosen += [] if any(match.overlaps(other) for other in chosen) else [match]
    return tuple(sorted(chosen))


def _faint_matches(router: Router, directions: Tensor) -> list[Match]:
    """Once the pooled vector has shown the concept, a row needs less: in an average, it is mixed with another word."""
    apart, found = torch.zeros(len(directions), dtype=torch.bool), []
    for index, tokens in enumerate(router.prototypes.float().split(router.lengths.tolist())):
        (own,) = scores((tokens @ directions.T)[None], apart)
        for start in (own >= _FAINT * router.thresholds[index]).nonzero().flatten().tolist():
            found.append(Match(start, start + len(tokens), index, float(own[start])))
    return found


class RouterIndex:
    def __init__(self, routers: Sequence[Router]) -> None:
        self._routers = routers
        entries: dict[Normaliser, dict[int, list]] = defaultdict(lambda: defaultdict(list))
        for owner, router in enumerate(routers):
            patterns = router.prototypes.split(router.lengths.tolist())
            for index, (tokens, threshold, erases) in enumerate(
                zip(patterns, router.thresholds.tolist(), (router.roles == ERASE).tolist(), strict=True)
            ):
                entries[router.normaliser][len(tokens)].append((tokens, threshold, owner, index, erases))
        self._banks = {normaliser: [*map(_bank, lengths.values())] for normaliser, lengths in entries.items()}
        self._pooled = [owner for owner, router in enumerate(routers) if len(router.pooled)]

    def _in_pooled(self, pooled: Tensor | None) -> set[int]:
        if pooled is None or not self._pooled:
            return set()
        for owner in self._pooled:
            if len(self._routers[owner].pooled) != len(pooled) + 2:
                raise ForeignPromptError(owner)
        query = torch.cat([functional.normalize(pooled.float().cpu(), dim=0), torch.tensor([1.0, -1.0])])
        margins = torch.stack([self._routers[owner].pooled for owner in self._pooled]).float() @ query
        return {self._pooled[index] for index in (margins >= 0).nonzero().flatten().tolist()} if pooled.any() else set()

    def route(self, rows: Tensor, pooled: Tensor | None = None) -> list[Route]:
        """Look for every concept in one prompt's rows, [tokens, width], and its pooled vector."""
        rows, in_pooled = rows.float().cpu(), self._in_pooled(pooled)
        best = [(-1.0, 1.0)] * len(self._routers)
        found: dict[int, list[Match]] = defaultdict(list)
        for normaliser, banks in self._banks.items():
            if not normaliser.fits(rows):
                raise ForeignPromptError(int(banks[0].owners[0]))
            words = rows[: normaliser.end(rows)]
            directions, joined = normaliser.directions(words), normaliser.joined(words)
            lenience = _TERSE if len(words) <= _TERSE_ROWS else 1
            for bank in banks:
                # The longer a pattern, the more its ceiling overstates, and the less room a near miss needs.
                near = bank.ceilings(directions) >= bank.thresholds * lenience - NEAR / bank.prototypes.shape[1]
                near |= torch.isin(bank.owners, bank.owners.new_tensor([*in_pooled]))
                table = scores(bank.prototypes[near].float() @ directions.T, joined)
                thresholds, owners, patterns = bank.thresholds[near] * lenience, bank.owners[near], bank.patterns[near]
                for index, start in (table >= thresholds[:, None]).nonzero().tolist():
                    stop, score = start + bank.prototypes.shape[1], float(table[index, start])
                    found[int(owners[index])].append(Match(start, stop, int(patterns[index]), score))
                columns = (column[bank.erases[near]].tolist() for column in (owners, table.amax(1), thresholds))
                for owner, score, threshold in zip(*columns, strict=True):
                    if score - threshold > best[owner][0] - best[owner][1]:
                        best[owner] = score, threshold
            for owner in in_pooled - found.keys():
                if self._routers[owner].normaliser is normaliser:
                    found[owner] = _faint_matches(self._routers[owner], directions)
        return [
            Route(*best[owner], _settled(router, found.get(owner, ())), owner in in_pooled)
            for owner, router in enumerate(self._routers)
        ]


@lru_cache(maxsize=4)
def router_index(routers: tuple[Router, ...]) -> RouterIndex:
    """A library is loaded once and then sees many prompts."""
    return RouterIndex(routers)


class Routed(Protocol):
    """A Mapper or a LoRA. Only those that this pack trained have a router."""

    @property
    def name(self) -> str: ...

    @property
    def source(self) -> str: ...

    @property
    def router(self) -> Router | None: ...


Owner = TypeVar("Owner", bound=Routed)


def find_concepts(owners: Sequence[Owner], prompt: EncodedPrompt) -> dict[Owner, Route]:
    """Look for each owner's concept in the prompt. Owners without a router are left out of the result."""
    routers = {owner: owner.router for owner in owners if owner.router}
    try:
        routes = router_index(tuple(routers.values())).route(prompt.hidden_states, prompt.pooled)
    except ForeignPromptError as error:
        owner, router = list(routers.items())[error.index]
        expected, given = router.normaliser.width, prompt.hidden_states.shape[-1]
        widths = "" if expected == given else f" (width {expected}, not {given})"
        raise ErasureError(
            f"The file for {owner.name!r} ({owner.source}) belongs to another text encoder{widths}, so its concept "
            "cannot be found in this prompt. Train it again with the CLIP that encodes this prompt."
        ) from None
    return dict(zip(routers, routes, strict=True))
