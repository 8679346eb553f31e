"""LoRAs on the host's layers, switched for each pass and each batch item, without touching a weight."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..mosaic.lora import Delta
from .layers import LayerChange
from .overrides import around_forward


def _on_device(change: LayerChange, device: torch.device, dtype: torch.dtype) -> LayerChange:
    """Move a low-rank change. Other patches can be as large as the model, so the host fetches them for each use."""
    if isinstance(change, Delta):
        return replace(change, down=change.down.to(device, dtype), up=change.up.to(device, dtype))
    return change


class Adapter:
    """One LoRA's changes to the model's layers, ready for one device."""

    def __init__(self, changes: Sequence[LayerChange], device: torch.device, dtype: torch.dtype) -> None:
        self.changes = [_on_device(change, device, dtype) for change in changes]
        self.gate = torch.ones(1, device=device)
        """For each batch item, 1 if the LoRA acts on it and else 0.

        It is a tensor because the host's compile node drops the guards that would notice a Python flag.
        """
        self.uses = torch.zeros(len(changes), device=device)
        """For each change, how many batch items it has acted on."""

    def add(
        self, index: int, module: nn.Module, forward: Callable[..., Tensor], inputs: Tensor, outputs: Tensor
    ) -> None:
        """Add one change to a layer's `outputs` [batch, ..., width], in place. `forward` is the layer's own."""
        change = self.changes[index]
        # With some Kontext references, the modulation layers see the batch twice over.
        gate = self.gate.repeat(len(inputs) // len(self.gate)).view(-1, *[1] * (inputs.ndim - 1))
        if isinstance(change, Delta):
            dtype = change.down.dtype
            low_rank = inputs.to(dtype) @ change.down.T * (gate * change.scale).to(dtype)
            outputs[..., change.start : change.start + len(change.up)] += (low_rank @ change.up.T).to(outputs.dtype)
        elif gate.any():  # such a patch costs as much as the layer does, so the base pass skips it
            outputs += (change.output_change(module, forward, inputs) * gate).to(outputs.dtype)
        self.uses[index] += self.gate.sum()


def _forward(
    module: nn.Module,
    changes: Sequence[tuple[Adapter, int]],
    forward: Callable[..., Tensor],
    x: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    outputs = forward(x, *args, **kwargs)
    if torch.is_grad_enabled():
        outputs = outputs.clone()  # a quantised layer's output may not be changed in place under autograd
    for adapter, index in changes:
        adapter.add(index, module, forward, x, outputs)
    return outputs


@contextmanager
def attached(model: Any, adapters: Iterable[Adapter]) -> Iterator[None]:
    """Let the adapters act on the model's layers, for the length of the block."""
    by_layer = defaultdict(list)
    for adapter in adapters:
        for index, change in enumerate(adapter.changes):
            by_layer[change.layer].append((adapter, index))
    with ExitStack() as stack:
        for layer, changes in by_layer.items():
            module = model.get_submodule(layer)
            stack.enter_context(around_forward(module, partial(_forward, module, changes)))
        yield
