"""Several LoRAs as one change to the weights: the baselines of Mosaic's appendix A, and a plain sum."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from .lora import Delta

METHODS = ("sum", "average", "mace")
_PRESERVE = 1.0
"""Equation 8's lambda."""

Inputs = Callable[[Delta], Sequence[tuple[Tensor, ...]]]
"""For a layer, each concept's rows to forget and its rows to preserve, [tokens, inputs]."""


def _by_layer(loras: Sequence[Sequence[Delta]]) -> list[dict[int, Delta]]:
    layers: dict[object, dict[int, Delta]] = defaultdict(dict)
    for index, deltas in enumerate(loras):
        for delta in deltas:
            folded = replace(delta, down=delta.down.float(), up=delta.up.float() * delta.scale, scale=1.0)
            layers[delta.layer, delta.start, len(delta.up)][index] = folded
    return list(layers.values())


def _side_by_side(deltas: Sequence[Delta]) -> Delta:
    return replace(deltas[0], down=torch.cat([one.down for one in deltas]), up=torch.cat([one.up for one in deltas], 1))


def summed(loras: Sequence[Sequence[Delta]]) -> list[Delta]:
    return [_side_by_side([*layer.values()]) for layer in _by_layer(loras)]


def averaged(loras: Sequence[Sequence[Delta]]) -> list[Delta]:
    """Equation 12, EraseAnything's: the mean of each factor, which is not the mean of their products."""
    merged = []
    for layer in _by_layer(loras):
        rank, first = max(len(one.down) for one in layer.values()), next(iter(layer.values()))
        down = torch.stack([functional.pad(one.down, (0, 0, 0, rank - len(one.down))) for one in layer.values()])
        up = torch.stack([functional.pad(one.up, (0, rank - len(one.down))) for one in layer.values()])
        merged.append(replace(first, down=down.sum(0) / len(loras), up=up.sum(0) / len(loras)))
    return merged


def fused(loras: Sequence[Sequence[Delta]], inputs: Inputs) -> list[Delta]:
    """Equations 8 to 10, MACE's: each LoRA's effect on its own concept's rows, and none on the generic ones.

    It is solved for the change and not for the weight, which thus stays as it is outside the span of those rows.
    """
    merged, inverses = [], {}
    for layer in _by_layer(loras):
        pairs = inputs(first := next(iter(layer.values())))
        if (width := first.down.shape[1]) not in inverses:
            rows = torch.cat([forget for forget, _ in pairs] + [keep * _PRESERVE**0.5 for _, keep in pairs])
            inverses[width] = torch.linalg.pinv(rows, rtol=1e-3).T.split(
                [len(forget) for forget, _ in pairs] + [sum(len(keep) for _, keep in pairs)]
            )
        parts = [
            replace(one, down=one.down @ pairs[index][0].T @ inverses[width][index]) for index, one in layer.items()
        ]
        merged.append(_side_by_side(parts))
    return merged
