"""Row for row, what a sentence with the concept should become (MapRoute, equation 1, for every token)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..reporting.progress import Tick
from ..routing.cached_encoder import CachedEncoder
from ..routing.encoding import Slot
from ..routing.examples import Mention, encode_mention


@dataclass(frozen=True)
class Pair:
    named: Mention
    replaced: Mention

    def rows(self, part: str) -> Tensor:
        """[rows, 2, width]: each row `before` the concept, `after` it or in the `padding`, and its counterpart."""
        found = []
        sides = (self.named.encoded.split(), self.replaced.encoded.split(), self.named.slots, self.replaced.slots)
        for source, target, own, other in zip(*sides, strict=True):
            index = torch.arange(len(source))
            bounds = {"before": (0, own.start), "after": (own.stop, own.end + 1), "padding": (own.end + 1, None)}
            index = index[slice(*bounds[part])]
            found.append(
                torch.stack([source[index], target[counterparts(index, own, other).clamp(0, len(target) - 1)]], 1)
            )
        return torch.cat(found)


def counterparts(index: Tensor, own: Slot, other: Slot) -> Tensor:
    """The prefix matches one to one, and the rest is shifted so that the two phrases end together."""
    return torch.where(index < own.stop, index, index + other.stop - own.stop)


def pairs(encoder: CachedEncoder, mentions: Sequence[Mention], tick: Tick) -> list[Pair]:
    replaced: dict[tuple[str, str, int | None], Mention] = {}
    for mention in mentions:
        if (key := (mention.scene, mention.stand_in, mention.padding)) not in replaced:
            replaced[key] = encode_mention(encoder, mention.scene, mention.stand_in, "", mention.padding, shared=True)
            tick()
    return [Pair(mention, replaced[mention.scene, mention.stand_in, mention.padding]) for mention in mentions]
