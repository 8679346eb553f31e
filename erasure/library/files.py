"""What Mapper files and LoRA files share: their names, their record, and careful reading and writing."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from filelock import FileLock
from torch import Tensor

from ..concepts.concept import Concept
from ..reporting.errors import ErasureError
from ..storage.digests import text_digest
from ..storage.disk import write_whole, writing_to

SUFFIX = ".safetensors"
VERSIONS = {"Mapper": 1, "LoRA": 1}
MAX_BYTES = 4 << 30
TEXT_ENCODER = "text encoder"

_RECORD = "erasure"
_TRAINING = "erasure_training"
_DAMAGE = (OSError, safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)
_SAME_SIGNATURE = 0.02
"""Rounding on another device moves a signature less than this; another model or encoder moves it more."""


@dataclass(frozen=True)
class Record:
    """Everything that went into a file."""

    format: str
    concept: Concept
    settings: dict[str, Any]
    fits: dict[str, Any]
    """The encoder or model that it was trained through, for people to read."""
    signatures: dict[str, list[float]]
    """The answers of the text encoder and, for a LoRA, of the model to a fixed probe."""
    sentences: list[Sequence[str]] = field(default_factory=list)
    """Scenes, each with a name for its slot, on which a Mapper is known to work."""
    results: dict[str, Any] = field(default_factory=dict)
    """What training measured, such as the final check and the loss curves."""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Record":
        concept: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in fields["concept"].items()
        }
        record = cls(**{**fields, "concept": Concept(**concept)})
        if not (
            isinstance(record.settings, dict)
            and (record.format != "Mapper" or "method" in record.settings)
            and math.isfinite(sum(record.signatures[TEXT_ENCODER]))
            and all("{}" in scene and name.strip() for scene, name in record.sentences)
        ):
            raise ValueError("its record is inconsistent")
        return record

    def differences(self, other: "Record") -> list[str]:
        mine, theirs = (asdict(record.concept) | record.settings for record in (self, other))
        found = [key for key in mine if mine[key] != theirs.get(key)]
        for part, own in self.signatures.items():
            if not close(own, other.signatures.get(part, []), _SAME_SIGNATURE):
                found.append(f"the {part}")
        return found


def close(first: Sequence[float], second: Sequence[float], share: float) -> bool:
    return len(first) == len(second) and math.dist(first, second) <= share * math.hypot(*first)


def file_name(concept: Concept) -> str:
    """Safe on every system. The digest keeps apart names that differ only in what had to be dropped."""
    name = concept.name.casefold()
    slug = re.sub(r"[^a-z0-9]+", "-", name)[:48].strip("-") or "concept"
    return f"{slug}-{text_digest([name])}{SUFFIX}"


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Whatever goes wrong while the file is read becomes an error that names it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ErasureError(f"{path.name} is over {MAX_BYTES >> 30} GB, too large for a Mapper or a LoRA.")
        yield
    except ErasureError:
        raise
    except _DAMAGE as error:
        raise ErasureError(f"{path.name} cannot be read ({error}). Copy it again, or delete it and retrain.") from error


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != SUFFIX:
        raise ErasureError(f"{path.name} is not a safetensors file. Convert it, or move it out of the folder.")
    with blamed(path), safetensors.safe_open(path, "pt") as file:
        yield file


def finite(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies of the tensors, which hold no file open."""
    for key, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            raise ValueError(f"{key} is not finite")
    return {key: tensor.clone() for key, tensor in tensors.items()}


def read_record(file: Any, path: Path, expected: str) -> Record | None:
    """None for a file that this pack did not write."""
    if (text := (file.metadata() or {}).get(_RECORD)) is None:
        return None
    fields = json.loads(text) | json.loads(file.metadata().get(_TRAINING, "{}"))
    if fields["format"] != expected:
        raise ErasureError(f"{path.name} is a {fields['format']}, not a {expected}. Use the other loader.")
    if fields.pop("version") > VERSIONS[expected]:
        raise ErasureError(f"{path.name} was written by a newer release of this pack. Update the pack.")
    try:
        return Record.from_fields(fields)
    except ErasureError as error:
        raise ValueError(str(error)) from error


def is_trained(path: Path, wanted: Record) -> bool:
    """Whether the file is there already. A file in its place that was made from other inputs is an error."""
    if not path.exists():
        return False
    with reading(path) as file:
        found = read_record(file, path, wanted.format)
        differences = wanted.differences(found) if found else ["its origin"]
    if differences:
        raise ErasureError(
            f"{path.parent.name}/{path.name} already holds a different {wanted.format} for {wanted.concept.name!r} "
            f"(it differs in: {', '.join(differences)}). It was left as it is. Choose another folder, or delete it."
        )
    return True


def untrained(folder: Path, records: Sequence[Record]) -> list[Record]:
    """What is still to train. Clashes and an unwritable folder come to light here, before any work is done."""
    pending = [record for record in records if not is_trained(folder / file_name(record.concept), record)]
    if pending:
        with writing_to(folder), FileLock(folder / ".lock"):
            pass
    return pending


def write(folder: Path, record: Record, tensors: Mapping[str, Tensor], extra: Mapping[str, str] | None = None) -> Path:
    """Write the whole file or none of it, and never over another."""
    path = folder / file_name(record.concept)
    fields = {"version": VERSIONS[record.format], **asdict(record)}
    training = {"results": fields.pop("results")}
    metadata = {_RECORD: json.dumps(fields), _TRAINING: json.dumps(training), **(extra or {})}
    data = safetensors.torch.save({key: value.detach().cpu().contiguous() for key, value in tensors.items()}, metadata)
    with writing_to(folder), FileLock(folder / ".lock"):
        if not is_trained(path, record):  # another server may have finished the same concept meanwhile
            write_whole(path, data)
    return path
