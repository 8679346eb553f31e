"""Apply MapRoute to ComfyUI's conditioning, which is a list of batches of prompts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ..routing.conditioning_keys import CONTROLNET_KEYS, require_one_copy
from ..routing.prompt import EncodedPrompt, join_batch, split_batch
from .mapper import Mapper
from .report import Report
from .rewriting import Routes, erase_named

Conditioning = list[list[Any]]
"""Each entry is a pair: hidden states [batch, tokens, width], and a dict of everything else."""
PromptEraser = Callable[[EncodedPrompt], tuple[EncodedPrompt, Routes]]
"""It chooses Mappers for a prompt and applies them. It returns the same object if it chose none."""

_Batch = tuple[Tensor, Tensor | None, Tensor | None]
"""Hidden states, pooled vectors and an attention mask."""


def _erased_batch(batch: _Batch, eraser: PromptEraser, report: Report) -> _Batch:
    hidden_states, pooled, mask = batch
    before, after = split_batch(hidden_states, pooled), []
    for prompt in before:
        erased, routes = eraser(prompt)
        after.append(erased)
        report.add(routes)
    if all(new is old for new, old in zip(after, before, strict=True)):
        return batch
    return join_batch(after, hidden_states, pooled, mask)


def _erased_entry(hidden_states: Tensor, extras: dict[str, Any], eraser: PromptEraser, report: Report) -> list[Any]:
    require_one_copy(extras)
    batch = hidden_states, extras.get("pooled_output"), extras.get("attention_mask")
    hidden_states, pooled, mask = _erased_batch(batch, eraser, report)
    changes = {"pooled_output": pooled, "attention_mask": mask}
    controlnet_states, controlnet_pooled = (extras.get(key) for key in CONTROLNET_KEYS)
    if controlnet_states is not None:
        *erased, _ = _erased_batch((controlnet_states, controlnet_pooled, None), eraser, report)
        changes |= zip(CONTROLNET_KEYS, erased, strict=True)
    return [hidden_states, extras | {key: value for key, value in changes.items() if key in extras}]


def map_route(
    conditioning: Conditioning, mappers: Sequence[Mapper], eraser: PromptEraser | None = None
) -> tuple[Conditioning, dict[str, Any]]:
    """Return the conditioning without the Mappers' concepts, and the report. Clean prompts keep their very tensors.

    By default each concept's own router decides. `eraser` replaces that rule, as the paper's top-k routing does.
    """
    eraser = eraser or partial(erase_named, mappers)
    report = Report(len(mappers))
    erased = [_erased_entry(hidden_states, extras, eraser, report) for hidden_states, extras in conditioning]
    return erased, report.as_json()
