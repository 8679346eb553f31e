"""Send a prompt through the Mappers whose concepts it holds, in series (MapRoute, section 3.4)."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..concepts.router import Route
from .mapper import Mapper

Conditioning = list[list[Any]]
"""As ComfyUI passes it around: entries of rows [batch, tokens, width] and a dict."""

_NEAR = 0.1
_NEAR_MISSES = 10


def rewrite(
    rows: Tensor, pooled: Tensor | None, fired: Sequence[Sequence[tuple[Mapper, Route]]]
) -> tuple[Tensor, Tensor | None]:
    """A batch of prompts, each through the Mappers that fired on it. The inputs are left as they are."""
    if not any(fired):
        return rows, pooled
    prompts, vectors = [], []
    for index, series in enumerate(fired):
        prompt, vector = rows[index], None if pooled is None else pooled[index % len(pooled)]
        for mapper, route in series:
            prompt, vector = mapper.apply(prompt, route.tokens, vector)
        prompts.append(prompt)
        vectors += [] if vector is None else [vector]
    return torch.stack(prompts), torch.stack(vectors) if vectors else None


def map_route(conditioning: Conditioning, mappers: Sequence[Mapper]) -> tuple[Conditioning, dict[str, Any]]:
    """The conditioning without the Mappers' concepts, and the report. An entry that has none is not even copied."""
    mapped = []
    closest: dict[str, Route] = {}
    for entry in conditioning:
        rows, extras = entry
        routed = [[(mapper, mapper.route(prompt)) for mapper in mappers] for prompt in rows.cpu()]
        for mapper, route in chain.from_iterable(routed):
            name = mapper.concept.name
            closest[name] = max(route, closest.get(name, route), key=lambda found: found.margin)
        if any(fired := [[pair for pair in prompt if pair[1].fired] for prompt in routed]):
            rows, pooled = rewrite(rows, extras.get("pooled_output"), fired)
            mapped.append([rows, extras | ({} if pooled is None else {"pooled_output": pooled})])
        else:
            mapped.append(entry)

    ranked = sorted(closest.items(), key=lambda item: -item[1].margin)
    near = [(name, found) for name, found in ranked if -_NEAR < found.margin < 0][:_NEAR_MISSES]
    return mapped, {
        "erased": [name for name, found in closest.items() if found.fired],
        "fired": [{"concept": name, **found.summary()} for name, found in ranked if found.fired],
        "near_misses": [{"concept": name, **found.summary()} for name, found in near],
        "loaded": len(mappers),
    }
