"""What routing can do beyond the conditioning, when it is given the encoder too."""

from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from ..library import files
from ..reporting.progress import Progress
from ..routing.cached_encoder import CachedEncoder
from . import paper
from .check import check
from .mapper import Mapper

_IDENTICAL = 0.003
"""Signatures this close come from one encoder on two devices. Even a weak LoRA moves them further."""
_FEW = 4

_VERIFIED: WeakKeyDictionary[CachedEncoder, WeakSet[Mapper]] = WeakKeyDictionary()
_NAMES: WeakKeyDictionary[CachedEncoder, dict[str, Tensor]] = WeakKeyDictionary()


def verify(encoder: CachedEncoder, mappers: Sequence[Mapper], progress: Progress) -> None:
    """Tell a fine-tuned encoder from the Mappers' own, which the conditioning alone cannot. Once for each pair.

    On the very encoder that trained them, a few stand for all: a thousand would take minutes at every start.
    """
    verified = _VERIFIED.setdefault(encoder, WeakSet())
    for index, mapper in enumerate(mappers):
        if mapper in verified or not (record := mapper.record):
            continue
        if index < _FEW or not files.close(encoder.signature, record.signatures[files.TEXT_ENCODER], _IDENTICAL):
            checked = check(mapper, encoder, record.sentences, partial(progress, index / len(mappers)))
            checked.require_passed(
                mapper, f"This CLIP is not the one that {mapper.source} was trained with. Retrain it."
            )
        verified.add(mapper)


def top_k(encoder: CachedEncoder, mappers: Sequence[Mapper], k: int) -> Callable[[Tensor], dict[int, float]]:
    """The paper's routing, which compares the prompt with each concept's encoded name."""
    known = _NAMES.setdefault(encoder, {})
    for mapper in mappers:
        if mapper.concept.name not in known:
            known[mapper.concept.name] = encoder.encode(mapper.concept.name).hidden_states.mean(0)
    return partial(paper.top_k, names=torch.stack([known[mapper.concept.name] for mapper in mappers]), k=k)
