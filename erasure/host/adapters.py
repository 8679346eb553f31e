"""LoRAs on the host's layers, switched for each pass and each row, without touching a weight."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..mosaic.lora import Delta
from .overrides import around_forward


class Adapter:
    """One LoRA's deltas on a device. `gate` says, row by row, whether they act.

    The switch is a tensor because the host's compile node drops the guards that would notice a Python flag.
    """

    def __init__(self, deltas: Sequence[Delta], device: torch.device, dtype: torch.dtype) -> None:
        self.deltas = [replace(one, down=one.down.to(device, dtype), up=one.up.to(device, dtype)) for one in deltas]
        self.gate = torch.ones(1, device=device)
        self.ran = torch.zeros(len(deltas), device=device)

    def add(self, index: int, inputs: Tensor, outputs: Tensor) -> None:
        delta = self.deltas[index]
        # With some Kontext references, the modulation layers see the batch twice over.
        gate = self.gate.repeat(len(inputs) // len(self.gate)).view(-1, *[1] * (inputs.ndim - 1))
        low = inputs.to(delta.down.dtype) @ delta.down.T * (gate * delta.scale).to(delta.down.dtype)
        outputs[..., delta.start : delta.start + len(delta.up)] += (low @ delta.up.T).to(outputs.dtype)
        self.ran[index] += self.gate.sum()


def _forward(
    parts: Sequence[tuple[Adapter, int]], forward: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    outputs = forward(x, *args, **kwargs)
    if torch.is_grad_enabled():
        outputs = outputs.clone()  # a quantised layer's output may not be changed in place under autograd
    for adapter, index in parts:
        adapter.add(index, x, outputs)
    return outputs


@contextmanager
def attached(model: Any, adapters: Iterable[Adapter]) -> Iterator[None]:
    by_layer = defaultdict(list)
    for adapter in adapters:
        for index, delta in enumerate(adapter.deltas):
            by_layer[delta.layer].append((adapter, index))
    with ExitStack() as stack:
        for layer, parts in by_layer.items():
            stack.enter_context(around_forward(model.get_submodule(layer), partial(_forward, parts)))
        yield
