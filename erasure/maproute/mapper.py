"""A Mapper: a concept's router, together with the weights that take the concept out of an encoded prompt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

from torch import Tensor

from ..concepts.concept import Concept
from ..library.record import Record
from ..reporting.progress import Progress, Tick
from ..routing.cached_encoder import CachedEncoder
from ..routing.check import Sentence
from ..routing.matches import Route
from ..routing.router import Router
from ..routing.training import TrainedRouter
from .splice import Splice


class Rewrite(NamedTuple):
    """What one Mapper makes of a prompt. The splices are applied later, together with those of all other Mappers."""

    hidden_states: Tensor
    pooled: Tensor | None
    splices: list[Splice]


class Weights(Protocol):
    """A Mapper's trained part: this pack's `TokenwiseWeights`, or the paper's in `baselines/`."""

    @property
    def removes_name(self) -> bool:
        """Whether the router stops finding the name once the weights have been applied."""

    def changes_tokens(self, route: Route) -> bool:
        """Tell whether `apply` changes any token for this answer of the router."""

    def apply(self, hidden_states: Tensor, pooled: Tensor | None, route: Route) -> Rewrite: ...

    def residual(self, mapper: "Mapper", encoder: CachedEncoder, sentences: Sequence[Sentence], tick: Tick) -> float:
        """Measure the share of the concept that survives: 1 as if nothing was applied, 0 as if it was never named."""

    def tensors(self) -> dict[str, Tensor]:
        """Return the weights as a Mapper file stores them."""


@dataclass(frozen=True)
class Method:
    """One way to make a Mapper's weights. The training node's `method` input chooses it."""

    name: str
    default_steps: int
    train: Callable[[CachedEncoder, TrainedRouter, Sequence[str], int, Random, Progress], tuple[Weights, list[float]]]
    """It takes the keep file's entries and the number of steps, and returns the weights and each step's loss."""
    read: Callable[[Mapping[str, Tensor], Router], Weights]
    """It rebuilds the weights from a file's tensors, and raises a ValueError if they are damaged."""


@dataclass(frozen=True, eq=False)
class Mapper:
    concept: Concept
    source: str
    """The file's name, for messages."""
    weights: Callable[[], Weights]
    """It reads the weights from disk when it is first called. A prompt needs few of a large library's."""
    router: Router | None = None
    record: Record | None = None
    """The paper's authors' checkpoints have neither a router nor a record."""
    fixed_route: Route = field(default_factory=Route)
    """What stands for the router's answer, on every prompt, if there is no router."""

    @property
    def name(self) -> str:
        return self.concept.name

    def changes_tokens(self, route: Route) -> bool:
        """Tell whether this Mapper rewrites any token of a prompt that the router answered with `route`."""
        return route.fired and self.weights().changes_tokens(route)
