"""A Mapper."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..concepts.concept import Concept
from ..library.files import Record
from ..reporting.errors import ErasureError
from ..routing.index import Route
from ..routing.router import Router
from .network import Network, width_of
from .splice import Splice

PAPER = "paper"


@dataclass(frozen=True)
class Tokenwise:
    """The concept's own rows are cut out for the replacement's, so that no prompt weight brings them back. The network
    takes what the encoder mixed of the concept into every other row out again.
    """

    rows: Network
    pooled: Network | None
    replacements: Tensor
    """[tokens, width]"""
    places: Tensor
    """For each of the router's patterns to erase, where its replacement starts and stops there."""
    causal: Tensor
    """Whether the encoder reads from left to right only. Then rows before the concept hold nothing of it."""


@dataclass(frozen=True, eq=False)
class Mapper:
    concept: Concept
    source: str
    weights: Callable[[], Tokenwise | nn.Module]
    """Read from disk only when first needed. A bare network is the paper's, and acts on every row."""
    router: Router | None = None
    record: Record | None = None
    """The authors' checkpoints have neither."""

    @property
    def name(self) -> str:
        return self.concept.name

    @property
    def is_papers(self) -> bool:
        return self.record is None or self.record.settings["method"] == PAPER

    def changes_tokens(self, route: Route) -> bool:
        """Return whether this Mapper rewrites any token of a prompt that the router answered with `route`."""
        return bool(route.matches) or self.is_papers

    def foreign(self, detail: str = "") -> ErasureError:
        return ErasureError(
            f"The Mapper for {self.concept.name!r} ({self.source}) belongs to another text encoder{detail}. "
            "Train it again with the CLIP that encodes this prompt."
        )

    def apply(self, rows: Tensor, pooled: Tensor | None, route: Route) -> tuple[Tensor, Tensor | None, list[Splice]]:
        """One prompt's rows [tokens, width] and pooled vector without the concept's traces, and what to splice in."""
        weights = self.weights()
        if isinstance(weights, nn.Module):
            if rows.shape[-1] != width_of(weights):
                raise self.foreign(f" (width {width_of(weights)}, not {rows.shape[-1]})")
            alike = pooled is not None and pooled.shape == rows.shape[1:]
            return weights(rows), weights(pooled) if alike else pooled, []
        if pooled is not None and weights.pooled is not None:
            pooled = weights.pooled(pooled)
        if not route.matches or self.router is None:
            return rows, pooled, []
        touched = self.router.normaliser.is_text(rows)
        if weights.causal:
            touched[: route.matches[0].start] = False
        splices = [
            Splice(match.start, match.stop, weights.replacements[slice(*weights.places[match.pattern])])
            for match in route.matches
        ]
        return torch.where(touched[:, None], weights.rows(rows), rows), pooled, splices
