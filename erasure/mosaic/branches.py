"""A branch is the model with one concept's LoRA or Mapper applied."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..maproute.mapper import Mapper
from .lora import Lora


@dataclass(frozen=True, eq=False)
class LoadedConcept:
    """One concept with what is loaded to erase it: a LoRA, a Mapper or both."""

    name: str
    lora: Lora | None
    mapper: Mapper | None

    @property
    def is_style(self) -> bool:
        concepts = [part.concept for part in (self.lora, self.mapper) if part is not None]
        return any(concept.kind == "style" for concept in concepts if concept is not None)


def pair_by_concept(loras: Sequence[Lora], mappers: Sequence[Mapper]) -> list[LoadedConcept]:
    """Join each LoRA with the Mapper of the same name. Mappers that have no LoRA come last."""
    unpaired = {mapper.name.casefold(): mapper for mapper in mappers}
    paired = [LoadedConcept(lora.name, lora, unpaired.pop(lora.name.casefold(), None)) for lora in loras]
    return paired + [LoadedConcept(mapper.name, None, mapper) for mapper in unpaired.values()]


@dataclass(frozen=True)
class Branch:
    """A concept that was chosen for one prompt."""

    concept: LoadedConcept
    reason: str
    """Why it was chosen, in words for the user."""
    erases: bool = True
    """False if what is applied cannot remove the concept. It is then reported as suspected, never as erased."""
    uncertain: bool = False
    """True if the concept may not be in the prompt. The branch then gets only the tokens where it is the strongest."""
    required: bool = True
    """True if the run must not end without this branch having changed the image."""

    @property
    def has_no_place(self) -> bool:
        """Return whether the branch applies to the whole image from the start, so that it needs no mask."""
        return self.concept.is_style or not self.erases
