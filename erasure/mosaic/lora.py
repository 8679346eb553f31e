"""An erasure LoRA, and its file: an ordinary LoRA whose metadata holds the concept and how to find it."""

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ..concepts.concept import Concept
from ..library import files
from ..reporting.errors import ErasureError
from ..routing.router import Router

FORMAT = "LoRA"
MAX_SIDE = 2048
_ROUTING = "erasure_routing"
_PEFT_FILE = "adapter_model.safetensors"


@dataclass(frozen=True)
class Delta:
    """A low-rank change to some of a linear layer's outputs, from `start` on."""

    layer: str
    start: int
    down: Tensor
    up: Tensor
    scale: float


@dataclass(frozen=True)
class Routing:
    router: Router
    reading: Tensor
    """Finds the concept in the model's features, where a prompt only describes it."""
    effect: float
    """The LoRA's usual effect on a prompt that names its concept."""


@dataclass(frozen=True, eq=False)
class Lora:
    source: str
    tensors: Mapping[str, Tensor]
    strength: float = 1.0
    record: files.Record | None = None
    routing: Routing | None = None
    """Other people's LoRAs have neither."""

    @property
    def concept(self) -> Concept | None:
        return self.record.concept if self.record else None

    @property
    def router(self) -> Router | None:
        return self.routing.router if self.routing else None

    @property
    def name(self) -> str:
        return self.concept.name if self.concept else self.source.removesuffix(files.SUFFIX)


def write_lora(folder: Path, record: files.Record, tensors: Mapping[str, Tensor], routing: Routing) -> Path:
    parts = routing.router.tensors() | {"reading": routing.reading, "effect": torch.tensor(routing.effect)}
    packed = safetensors.torch.save({key: value.contiguous() for key, value in parts.items()})
    return files.write(folder, record, tensors, {_ROUTING: base64.b64encode(packed).decode()})


def _with_alphas(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> dict[str, Tensor]:
    """PEFT keeps alpha in its configuration, where the host does not look."""
    found = dict(tensors)
    for key, down in tensors.items():
        stem, separator, _ = key.partition(".lora_A.")
        if separator:
            patterns = (config.get("alpha_pattern") or {}).items()
            alpha = next(
                (own for end, own in patterns if f".{stem}".endswith(f".{end}")), config.get("lora_alpha", len(down))
            )
            found.setdefault(
                f"{stem}.alpha", torch.tensor(alpha * math.sqrt(len(down)) if config.get("use_rslora") else alpha)
            )
    return found


def _foreign(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str], strength: float) -> Lora:
    tensors = {key.removeprefix("base_model.model."): value for key, value in tensors.items()}
    if path.name == _PEFT_FILE:
        config = json.loads(path.with_name("adapter_config.json").read_bytes())
        return Lora(path.parent.name, _with_alphas(tensors, config), strength)
    if saved := metadata.get("lora_adapter_metadata"):  # diffusers writes PEFT's configuration here
        tensors = _with_alphas(
            tensors, {key.removeprefix("transformer."): one for key, one in json.loads(saved).items()}
        )
    return Lora(path.name, tensors, strength)


def read_lora(path: Path, strength: float = 1.0) -> Lora:
    if not (strength > 0 and math.isfinite(strength)):
        raise ErasureError(f"At strength {strength}, {path.name} would erase nothing. Raise it, or remove the loader.")
    with files.reading(path) as file:
        record = files.read_record(file, path, FORMAT)
        tensors = files.finite({key: file.get_tensor(key) for key in file.keys()})
        if record is None:
            return _foreign(path, tensors, file.metadata() or {}, strength)
        parts = files.finite(safetensors.torch.load(base64.b64decode(file.metadata()[_ROUTING])))
        if (
            not all(64 <= record.settings[side] <= MAX_SIDE for side in ("width", "height"))
            or parts["reading"].ndim != 1
        ):
            raise ValueError("its routing data is inconsistent")
        return Lora(
            path.name,
            tensors,
            strength,
            record,
            Routing(Router.from_tensors(parts), parts["reading"].float(), float(parts["effect"])),
        )
