"""Which concepts get a branch. An idle branch would take its share of every token from the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..maproute.mapper import Mapper
from ..maproute.rewriting import Routes, route
from ..reporting.errors import ErasureError
from ..routing.index import find_concepts
from ..routing.prompt import EncodedPrompt
from . import probing
from .lora import Lora

_WEAK = 0.55
"""A LoRA without routing data is doubtful beside one that was found, or below this share of the strongest's effect."""

Look = Callable[[Lora, bool], tuple[Tensor, Tensor]]
"""`Flux.look` for one prompt, at the size that suits a LoRA, with it on or off."""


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
    doubtful: bool = False
    whole: bool = False
    """Whether it acts on the whole picture, in every pass."""


class Library:
    def __init__(self, loras: Sequence[Lora], mappers: Sequence[Mapper]) -> None:
        if not loras and not mappers:
            raise ErasureError("Mosaic has nothing to erase with. Connect loras, mappers or both.")
        self.loras, self.mappers = loras, mappers
        unpaired = {mapper.concept.name.casefold(): mapper for mapper in mappers}
        paired = [Eraser(lora.name, lora, unpaired.pop(lora.name.casefold(), None)) for lora in loras]
        self.erasers = paired + [Eraser(mapper.concept.name, None, mapper) for mapper in unpaired.values()]

    def _named(self, prompt: EncodedPrompt) -> set[Lora]:
        return {lora for lora, found in find_concepts(self.loras, prompt).items() if found.fired}

    def choose(self, prompt: EncodedPrompt, every: bool, look: Look) -> tuple[list[Pick], Routes]:
        """The picks for one prompt, and the Mappers that fired on it."""
        routes = route(self.mappers, prompt) if self.mappers else {}
        fired = {mapper: found for mapper, found in routes.items() if found.fired}
        named = set() if every else self._named(prompt)
        picks, unrouted = {}, []
        for eraser in self.erasers:
            if eraser.mapper in fired or eraser.lora in named:
                picks[eraser] = Pick(eraser, "named in the prompt")
            elif eraser.lora and every:
                picks[eraser] = Pick(eraser, "branches is all")
            elif eraser.lora and not eraser.lora.routing:
                unrouted.append((eraser, eraser.lora))
            elif eraser.lora and prompt.hidden_states.any() and (pick := _described(eraser, eraser.lora, look)):
                picks[eraser] = pick

        effects = [_effect(lora, look) if not picks and len(unrouted) > 1 else 1.0 for _, lora in unrouted]
        beside_others = bool(picks)
        for (eraser, _), effect in zip(unrouted, effects, strict=True):
            picks[eraser] = Pick(eraser, "it has no routing data", beside_others or effect < _WEAK * max(effects))
        return [picks[eraser] for eraser in self.erasers if eraser in picks], fired


def _effect(lora: Lora, look: Look) -> float:
    return probing.effect(look(lora, False)[0], look(lora, True)[0]) / lora.strength


def _described(eraser: Eraser, lora: Lora, look: Look) -> Pick | None:
    assert lora.routing
    reading = probing.read(lora.routing.reading, look(lora, False)[1])
    if reading < probing.LIKELY or _effect(lora, look) < probing.ACTS * lora.routing.effect:
        return None
    return Pick(eraser, f"found by a probe ({reading:.2f})", reading < probing.ACTS)
