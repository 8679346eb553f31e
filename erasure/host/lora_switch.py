"""Switch LoRAs on for single batch items of one forward pass, whatever another pack does to the batch on the way."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..mosaic.lora import Lora
from ..reporting.errors import ErasureError
from .adapters import Adapter, attached
from .layers import LayerChange

Gates = Mapping[Lora, Sequence[bool]]
"""For each LoRA that is attached during a pass, whether it acts on each batch item."""


class LoraSwitch:
    """The LoRAs of one sampling run. A pass's gates travel with its inputs, down to the model's `apply_model`."""

    def __init__(self, changes: Mapping[Lora, Sequence[LayerChange]]) -> None:
        self._changes = changes
        self._adapters: dict[Lora, dict[torch.device, Adapter]] = {}
        self._switched_on: dict[Lora, None] = {}
        self._key = f"erasure_gates_{uuid.uuid4().hex}"  # a model can be patched by several Mosaic nodes

    def with_gates(self, conds: Mapping[str, Any], gates: Gates, numbered: Tensor | None = None) -> dict[str, Any]:
        """Return the keyword arguments for `apply_model`, with the gates among them.

        `numbered` holds each batch item's index, [batch]. A tiling pack repeats it as it repeats the prompts, so it
        tells which item each tile is from.
        """
        self._switched_on |= {lora: None for lora, gate in gates.items() if any(gate)}
        marked = {**conds, "transformer_options": conds["transformer_options"] | {self._key: gates}}
        if numbered is not None:
            marked[self._key] = numbered
        return marked

    def _adapter(self, lora: Lora, model: Any, device: torch.device) -> Adapter:
        by_device = self._adapters.setdefault(lora, {})
        if device not in by_device:
            by_device[device] = Adapter(self._changes[lora], device, model.get_dtype_inference())
        return by_device[device]

    def around_apply_model(
        self, executor: Any, x: Tensor, sigma: Tensor, concat: Any, text: Tensor, control: Any,
        options: dict[str, Any], *args: Any, **extra: Any,
    ) -> Tensor:  # fmt: skip
        """Run the model with the LoRAs attached. An APPLY_MODEL wrapper is outside compiled code and step caches."""
        options = dict(options)
        gates: Gates | None = options.pop(self._key, None)
        numbered = extra.pop(self._key, None)
        if gates is None:
            raise ErasureError(
                "A sampler or a model patch runs the model around Mosaic, so nothing would be erased. Remove that "
                "node, or use MapRoute."
            )
        model, adapters = executor.class_obj, []
        for lora, gate in gates.items():
            adapter = self._adapter(lora, model, x.device)
            adapter.gate = x.new_tensor(gate) if numbered is None else x.new_tensor(gate)[numbered.long()]
            adapters.append(adapter)
        with attached(model, adapters):
            return executor(x, sigma, concat, text, control, options, *args, **extra)

    def require_all_ran(self) -> None:
        """Stop the job if a LoRA was switched on, but one of the layers that it changes never ran with it."""
        for lora in self._switched_on:
            uses = [adapter.uses.cpu() for adapter in self._adapters.get(lora, {}).values()]
            if not uses or not torch.stack(uses).any(0).all():
                raise ErasureError(
                    f"{lora.source} was chosen but its layers never ran, so {lora.name!r} was not erased. Remove the "
                    "node that fuses, replaces or caches the model's blocks, or use MapRoute."
                )
