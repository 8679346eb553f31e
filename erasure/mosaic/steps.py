"""Which forward passes one call of the model needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .branches import Branch, LoadedConcept
from .plan import PromptPlan
from .trace import Place

_JOINT = "together"


@dataclass(frozen=True)
class BatchItem:
    """One latent of the batch that the host gives the model: the plan of its prompt, and where in an image it lies."""

    plan: PromptPlan
    place: Place


@dataclass(frozen=True)
class ForwardPass:
    """One pass of the model over the whole batch."""

    name: str | None
    """Tells this pass from the others of its step, and is the same in every step. None is the base pass."""
    branches: Sequence[Sequence[Branch]]
    """For each batch item, the branches that are applied."""


@dataclass(frozen=True)
class Step:
    """One call of the model, with each batch item's branches sorted by how they are applied."""

    index: int
    items: Sequence[BatchItem]
    unmasked: Sequence[Sequence[Branch]]
    """For each batch item, the branches that are applied to all of it, in every pass."""
    masked: Sequence[Sequence[Branch]]
    """For each batch item, the branches that are blended in by a mask."""
    groups: Sequence[Sequence[LoadedConcept]]
    """The concepts of the masked branches. Each group gets one pass and one mask."""
    joint: bool
    """True in fast mode, where all concepts share one branch."""
    handed_over: bool
    """True in fast mode once that branch runs alone."""

    def masked_in(self, group: Collection[LoadedConcept]) -> list[list[Branch]]:
        """For each batch item, return its masked branches whose concepts are in the group."""
        return [[branch for branch in branches if branch.concept in group] for branches in self.masked]

    def passes(self) -> list[ForwardPass]:
        """List the passes to run: first the one that fills whatever no mask covers, and then one for each group."""
        passes = [ForwardPass(_JOINT if self.handed_over else None, self.unmasked)]
        for group in self.groups:
            branches = [[*always, *own] for always, own in zip(self.unmasked, self.masked_in(group), strict=True)]
            passes.append(ForwardPass(_JOINT if self.joint else group[0].name, branches))
        return passes
