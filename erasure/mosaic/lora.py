"""An erasure LoRA, and its file: an ordinary LoRA whose metadata holds the concept and its router."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from .. import files
from ..concepts.concept import Concept
from ..concepts.router import Router
from ..errors import ErasureError

FORMAT = "LoRA"
_ROUTER = "erasure_router"


@dataclass(frozen=True, eq=False)
class Lora:
    source: str
    tensors: Mapping[str, Tensor]
    strength: float = 1.0
    concept: Concept | None = None
    router: Router | None = None
    """Other people's LoRAs have neither."""

    @property
    def name(self) -> str:
        return self.concept.name if self.concept else self.source.removesuffix(files.SUFFIX)


def write_lora(folder: Path, record: files.Record, tensors: Mapping[str, Tensor], router: Router) -> None:
    routing = safetensors.torch.save({key: value.contiguous() for key, value in vars(router).items()})
    files.write(folder, record, tensors, {_ROUTER: base64.b64encode(routing).decode()})


def read_lora(path: Path, strength: float = 1.0) -> Lora:
    source = path.name
    if not (strength > 0 and math.isfinite(strength)):
        raise ErasureError(f"At strength {strength}, {source} would erase nothing. Raise it, or remove the loader.")
    with files.reading(path) as file:
        record = files.read_record(file, path, FORMAT)
        tensors = files.finite({key: file.get_tensor(key) for key in file.keys()})
        if record is None:
            return Lora(source, tensors, strength)
        router = Router(**files.finite(safetensors.torch.load(base64.b64decode(file.metadata()[_ROUTER]))))
    return Lora(source, tensors, strength, record.concept, router)
