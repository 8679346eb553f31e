"""Which of a FLUX's layers a LoRA changes, by the host's own naming rules."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import comfy.lora
import comfy.lora_convert
import comfy.model_base
from comfy.weight_adapter import LoRAAdapter

from ..mosaic.lora import Delta, Lora
from ..reporting.errors import ErasureError

_DELTAS: WeakKeyDictionary[Any, WeakKeyDictionary[Lora, list[Delta]]] = WeakKeyDictionary()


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
        self._targets |= {key.removeprefix("diffusion_model."): one for key, one in self._targets.items()}

    def shape(self, target: Any) -> tuple[str, int, int, int] | None:
        """The layer, the first output, and the numbers of outputs and inputs. None for anything else."""
        key, *rest = target if isinstance(target, tuple) else (target,)
        name = key.removesuffix(".weight")
        try:
            layer = self._model.get_submodule(name)
            outputs, inputs = layer.out_features, layer.in_features
        except AttributeError:
            return None
        if not rest or rest[0] is None:
            return name, 0, outputs, inputs
        if rest[0][0] != 0:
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
            if isinstance(target, tuple) and len(target) == 3:  # diffusers has the last layer's two halves swapped
                up = target[2](up)
            found.append(Delta(layer, start, down, up, lora.strength * (1 if alpha is None else alpha / len(down))))
            used |= patch.loaded_keys
        if unused := sorted(tensors.keys() - used):
            raise ErasureError(
                f"{lora.source} has {len(unused)} tensors that fit no layer of this model, such as {unused[0]}. "
                "Use a LoRA that was made for it, with no text encoder part."
            )
        return found


def deltas_of(model: Any, loras: Sequence[Lora]) -> dict[Lora, list[Delta]]:
    """Worked out once for each model and LoRA: a sampler node runs again for every prompt."""
    known = _DELTAS.setdefault(model, WeakKeyDictionary())
    if new := [lora for lora in loras if lora not in known]:
        layers = Layers(model)
        for lora in new:
            deltas = layers.deltas(lora)
            if not any(delta.scale and delta.up.float().any() and delta.down.float().any() for delta in deltas):
                raise ErasureError(f"{lora.source} is all zero, so it would erase nothing. Train it again.")
            known[lora] = deltas
    return {lora: known[lora] for lora in loras}
