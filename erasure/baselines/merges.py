"""Several LoRAs as one change to the weights: a plain sum, and EraseAnything's average from Mosaic's appendix A."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional

from ..mosaic.lora import Delta

METHODS = ("sum", "average", "mace")
"""The last is in the module `mace`."""


def by_layer(loras: Sequence[Sequence[Delta]]) -> list[dict[int, Delta]]:
    """Group the deltas by the outputs that they change. A group maps a LoRA's index to its delta, at scale 1."""
    groups: dict[object, dict[int, Delta]] = defaultdict(dict)
    for index, deltas in enumerate(loras):
        for delta in deltas:
            folded = replace(delta, down=delta.down.float(), up=delta.up.float() * delta.scale, scale=1.0)
            groups[delta.layer, delta.start, len(delta.up)][index] = folded
    return list(groups.values())


def added_up(deltas: Sequence[Delta]) -> Delta:
    """Return the sum of one group's deltas, as one delta whose rank is the sum of their ranks."""
    return replace(deltas[0], down=torch.cat([one.down for one in deltas]), up=torch.cat([one.up for one in deltas], 1))


def summed(loras: Sequence[Sequence[Delta]]) -> list[Delta]:
    """Add the LoRAs up, as a chain of stock loaders does."""
    return [added_up(list(group.values())) for group in by_layer(loras)]


def averaged(loras: Sequence[Sequence[Delta]]) -> list[Delta]:
    """Equation 12: average the down matrices and the up matrices, which is not the average of their products."""
    merged = []
    for group in by_layer(loras):
        deltas = list(group.values())
        rank = max(len(delta.down) for delta in deltas)
        downs = torch.stack([functional.pad(delta.down, (0, 0, 0, rank - len(delta.down))) for delta in deltas])
        ups = torch.stack([functional.pad(delta.up, (0, rank - len(delta.down))) for delta in deltas])
        merged.append(replace(deltas[0], down=downs.sum(0) / len(loras), up=ups.sum(0) / len(loras)))
    return merged
