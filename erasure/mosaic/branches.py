"""Which concepts get a branch. An idle branch would take its share of every token from the others."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..concepts.router import Route
from ..errors import ErasureError
from ..maproute.mapper import Mapper
from .lora import Lora


@dataclass(frozen=True, eq=False)
class Eraser:
    """All that is loaded against one concept."""

    name: str
    lora: Lora | None
    mapper: Mapper | None

    @property
    def is_style(self) -> bool:
        return any(part and part.concept and part.concept.kind == "style" for part in (self.lora, self.mapper))


@dataclass(frozen=True)
class Pick:
    """An eraser that is to act on one prompt."""

    eraser: Eraser
    why: str
    route: Route | None = None
    """Its Mapper's, if that fired."""


def erasers(loras: Sequence[Lora], mappers: Sequence[Mapper]) -> list[Eraser]:
    if not loras and not mappers:
        raise ErasureError("Mosaic has nothing to erase with. Connect loras, mappers or both.")
    unpaired = {mapper.concept.name.casefold(): mapper for mapper in mappers}
    paired = [Eraser(lora.name, lora, unpaired.pop(lora.name.casefold(), None)) for lora in loras]
    return paired + [Eraser(mapper.concept.name, None, mapper) for mapper in unpaired.values()]


def _pick(eraser: Eraser, rows: Tensor, every: bool) -> Pick | None:
    if eraser.mapper and (route := eraser.mapper.route(rows)).fired:
        return Pick(eraser, "named in the prompt", route)
    if not (lora := eraser.lora):
        return None
    if every:
        return Pick(eraser, "branches is all")
    if not lora.router:
        return Pick(eraser, "it has no routing data")
    if not lora.router.fits(rows):
        raise ErasureError(
            f"The LoRA for {lora.name!r} ({lora.source}) was trained with another text encoder, so its concept cannot "
            "be found in this prompt. Train it again with this CLIP, or set branches to all."
        )
    return Pick(eraser, "named in the prompt") if lora.router.route(rows).fired else None


def choose(library: Sequence[Eraser], rows: Tensor, every: bool) -> list[Pick]:
    """The picks for one prompt's rows, [tokens, width]."""
    return [pick for eraser in library if (pick := _pick(eraser, rows, every))]
