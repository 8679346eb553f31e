"""What Mapper files and LoRA files share: their names, their record, and careful reading and writing."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from filelock import FileLock
from torch import Tensor

from .concepts.concept import Concept
from .errors import ErasureError

SUFFIX = ".safetensors"
VERSIONS = {"Mapper": 1, "LoRA": 1}
MAX_BYTES = 4 << 30

_RECORD = "erasure"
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

    def differences(self, other: "Record") -> list[str]:
        mine, theirs = (asdict(record.concept) | record.settings for record in (self, other))
        found = [key for key in mine if mine[key] != theirs.get(key)]
        for part, own in self.signatures.items():
            stored = other.signatures.get(part, [])
            if len(own) != len(stored) or not math.dist(own, stored) <= _SAME_SIGNATURE * math.hypot(*own):
                found.append(f"the {part}")
        return found


def file_name(concept: Concept) -> str:
    """Safe on every system. The digest keeps apart names that differ only in what had to be dropped."""
    name = concept.name.casefold()
    slug = re.sub(r"[^a-z0-9]+", "-", name)[:48].strip("-") or "concept"
    return f"{slug}-{hashlib.sha256(name.encode()).hexdigest()[:8]}{SUFFIX}"


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The open file. Whatever goes wrong while it is read becomes an error that names it."""
    try:
        if path.suffix.lower() != SUFFIX:
            raise ErasureError(f"{path.name} is not a safetensors file. Convert it, or move it out of the folder.")
        if path.stat().st_size > MAX_BYTES:
            raise ErasureError(f"{path.name} is over {MAX_BYTES >> 30} GB, too large for a Mapper or a LoRA.")
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except ErasureError:
        raise
    except (
        OSError,
        safetensors.SafetensorError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise ErasureError(f"{path.name} cannot be read ({error}). Copy it again, or delete it and retrain.") from error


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
    fields = json.loads(text)
    if fields["format"] != expected:
        raise ErasureError(f"{path.name} is a {fields['format']}, not a {expected}. Use the other loader.")
    if fields.pop("version") > VERSIONS[expected]:
        raise ErasureError(f"{path.name} was written by a newer release of this pack. Update the pack.")
    concept: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields["concept"].items()
    }
    try:
        return Record(**fields | {"concept": Concept(**concept)})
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
        with _locked(folder):
            pass
    return pending


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise ErasureError(f"Cannot write to the folder {folder} ({error.strerror}).") from error


def write(folder: Path, record: Record, tensors: Mapping[str, Tensor], extra: Mapping[str, str] | None = None) -> None:
    """Write the whole file or none of it, and never over another."""
    path = folder / file_name(record.concept)
    metadata = {_RECORD: json.dumps({"version": VERSIONS[record.format], **asdict(record)}), **(extra or {})}
    data = safetensors.torch.save({key: value.detach().cpu().contiguous() for key, value in tensors.items()}, metadata)
    partial = folder / ".partial"
    with _locked(folder):
        if is_trained(path, record):  # another server finished the same concept meanwhile
            return
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
