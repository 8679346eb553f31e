"""LoRAs on the host's layers, switched for each pass and each row, without touching a weight."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import comfy.lora
import comfy.lora_convert
import comfy.model_base
import torch
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from ..errors import ErasureError
from ..mosaic.lora import Lora
from .overrides import around_forward


@dataclass(frozen=True)
class Delta:
    """A low-rank change to some of a linear layer's outputs, from `start` on."""

    layer: str
    start: int
    down: Tensor
    up: Tensor
    scale: float


def require_flux(model: Any) -> None:
    if not isinstance(model.model, comfy.model_base.Flux) or not hasattr(model.model.diffusion_model, "img_in"):
        raise ErasureError(
            f"Mosaic and its LoRAs need a FLUX model, and this is {type(model.model).__name__}. "
            "Use MapRoute, which works on the conditioning of any model."
        )


class Layers:
    """A model's linear layers, under every name that the host's own LoRA loader knows them by."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._targets = comfy.lora.model_lora_keys_unet(model, {})

    def shape(self, target: Any) -> tuple[str, int, int, int] | None:
        """The layer, the first output, and the numbers of outputs and inputs. None for anything else."""
        key, *rest = target if isinstance(target, tuple) else (target,)
        name = key.removesuffix(".weight")
        try:
            layer = self._model.get_submodule(name)
            outputs, inputs = layer.out_features, layer.in_features
        except AttributeError:
            return None
        if not rest:
            return name, 0, outputs, inputs
        if len(rest) > 1 or rest[0][0] != 0:
            return None
        return name, rest[0][1], rest[0][2], inputs

    def named(self, stem: str) -> tuple[str, int, int, int] | None:
        return self.shape(self._targets[stem]) if stem in self._targets else None

    def deltas(self, lora: Lora) -> list[Delta]:
        """All of the LoRA, or an error. The host's loader only logs what it drops, and checks no shape."""
        tensors = comfy.lora_convert.convert_lora(dict(lora.tensors))
        stems = {key.rsplit(".", depth)[0] for key in tensors for depth in (1, 2, 3)}
        try:
            patches = comfy.lora.load_lora(
                tensors, {stem: self._targets[stem] for stem in sorted(stems & self._targets.keys())}, False
            )
        except KeyError as error:
            raise ErasureError(f"{lora.source} has only half of a pair: {error} is missing. Copy it again.") from error
        if not patches:
            raise ErasureError(f"{lora.source} fits no layer of this model. Use a LoRA that was made for it.")
        found, used = [], set()
        for target, patch in patches.items():
            shape = self.shape(target)
            if (
                shape is None
                or not isinstance(patch, LoRAAdapter)
                or any(part is not None for part in patch.weights[3:])
            ):
                raise ErasureError(
                    f"{lora.source} changes {target} in a way that Mosaic cannot apply. Use a plain LoRA."
                )
            (layer, start, outputs, inputs), (up, down, alpha) = shape, patch.weights[:3]
            if down.ndim != 2 or down.shape[1] != inputs or up.shape != (outputs, len(down)):
                raise ErasureError(
                    f"{lora.source} was made for another model: {layer} takes {inputs} to {outputs}, and the LoRA has "
                    f"{tuple(down.shape)} and {tuple(up.shape)}. Train one on this model."
                )
            found.append(Delta(layer, start, down, up, lora.strength * (1 if alpha is None else alpha / len(down))))
            used |= patch.loaded_keys
        if unused := sorted(tensors.keys() - used):
            raise ErasureError(
                f"{lora.source} has {len(unused)} tensors that fit no layer of this model, such as {unused[0]}. "
                "Use a LoRA that was made for it, with no text encoder part."
            )
        return found


def require_effect(lora: Lora, deltas: Sequence[Delta]) -> None:
    if not any(delta.scale and delta.up.float().any() and delta.down.float().any() for delta in deltas):
        raise ErasureError(f"{lora.source} is all zero, so it would erase nothing. Train it again.")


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
        gate = self.gate.view(-1, *[1] * (inputs.ndim - 1))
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
def attached(model: Any, adapters: Mapping[Lora, Adapter]) -> Iterator[None]:
    by_layer = defaultdict(list)
    for adapter in adapters.values():
        for index, delta in enumerate(adapter.deltas):
            by_layer[delta.layer].append((adapter, index))
    with ExitStack() as stack:
        for layer, parts in by_layer.items():
            stack.enter_context(around_forward(model.get_submodule(layer), partial(_forward, parts)))
        yield
