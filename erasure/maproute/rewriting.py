"""Send a prompt through the Mappers whose concepts it holds, in series (MapRoute, section 3.4)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..reporting.errors import ErasureError
from ..routing.index import NEAR, Route, find_concepts
from ..routing.prompt import EncodedPrompt, join_batch, split_batch
from .mapper import Mapper
from .splice import Splice, spliced

Conditioning = list[list[Any]]
"""As ComfyUI passes it around: entries of rows [batch, tokens, width] and a dict."""
Routes = dict[Mapper, Route]

ALWAYS = Route(1.0, 0.0, pooled=True)
"""The route of a Mapper without a router."""
_ROUNDS = 4
_NEAR_MISSES = 10


def route(mappers: Sequence[Mapper], prompt: EncodedPrompt) -> Routes:
    return dict.fromkeys(mappers, ALWAYS) | find_concepts(mappers, prompt)


def rewrite(prompt: EncodedPrompt, series: Mapping[Mapper, Route]) -> EncodedPrompt:
    rows, pooled = prompt.hidden_states, prompt.pooled
    splices: list[Splice] = []
    for mapper, found in series.items():
        rows, pooled, more = mapper.apply(rows, pooled, found)
        splices += more
    if not splices:
        return EncodedPrompt(rows, pooled, prompt.order)
    end = max(mapper.router.normaliser.end(prompt.hidden_states) for mapper in series if mapper.router)
    rows, order = spliced(rows, splices, end)
    return EncodedPrompt(rows, pooled, prompt.order[order])


def erase(
    mappers: Sequence[Mapper], prompt: EncodedPrompt, series: Routes, spared: Collection[Mapper] = ()
) -> tuple[EncodedPrompt, Routes]:
    """Apply the series, and then whatever its replacements call for: one concept may replace another.

    Gives every Mapper that acted. Those in `spared` are left to another branch.
    """
    acted = dict(series)
    for _ in range(_ROUNDS):
        prompt = rewrite(prompt, series)
        series = {
            mapper: found
            for mapper, found in route(mappers, replace(prompt, pooled=None)).items()
            if found.matches and mapper not in spared and not (mapper in acted and mapper.is_papers)
        }
        if not series:
            return prompt, acted
        acted = series | acted
    names = " and ".join(repr(mapper.concept.name) for mapper in series)
    raise ErasureError(f"The replacements keep bringing {names} back. Choose replacements that are not erased too.")


def map_route(
    conditioning: Conditioning, mappers: Sequence[Mapper], top_k: Callable[[Tensor], dict[int, float]] | None = None
) -> tuple[Conditioning, dict[str, Any]]:
    """The conditioning without the Mappers' concepts, and the report. An entry that has none is not even copied.

    `top_k` is the paper's routing: it picks Mappers by their index, with a score for each, in the routers' stead.
    """
    mapped = []
    closest: Routes = {}
    for entry in conditioning:
        rows, extras = entry
        before, after = split_batch(rows, extras.get("pooled_output")), []
        for prompt in before:
            routes = route(mappers, prompt)
            if top_k:
                chosen = top_k(prompt.hidden_states).items()
                routes = {
                    mappers[index]: Route(score, 0, routes[mappers[index]].matches, True) for index, score in chosen
                }
                prompt = rewrite(prompt, routes)  # noqa: PLW2901
            elif fired := {mapper: found for mapper, found in routes.items() if found.fired}:
                prompt, acted = erase(mappers, prompt, fired)  # noqa: PLW2901
                routes |= acted
            after.append(prompt)
            for mapper, found in routes.items():
                closest[mapper] = max(found, closest.get(mapper, found), key=lambda one: (one.fired, one.margin))
        if all(new is old for new, old in zip(after, before, strict=True)):
            mapped.append(entry)
        else:
            keys = ("pooled_output", "attention_mask")
            rows, *values = join_batch(after, rows, extras.get(keys[0]), extras.get(keys[1]))
            mapped.append([rows, extras | {key: one for key, one in zip(keys, values, strict=True) if key in extras}])
    return mapped, _report(closest, len(mappers))


def _report(closest: Routes, loaded: int) -> dict[str, Any]:
    def line(mapper: Mapper) -> dict[str, Any]:
        found = closest[mapper]
        where = ["rows"] * bool(found.matches) + ["pooled"] * found.pooled if found.threshold else ["unrouted"]
        scores = {"score": round(found.score, 3), "threshold": round(found.threshold, 3)}
        return {"concept": mapper.concept.name, **scores, "found_in": where}

    ranked = sorted(closest, key=lambda mapper: -closest[mapper].margin)
    near = [mapper for mapper in ranked if not closest[mapper].fired and closest[mapper].margin > -NEAR]
    return {
        "erased": [mapper.concept.name for mapper, found in closest.items() if found.fired],
        "fired": [line(mapper) for mapper in ranked if closest[mapper].fired],
        "near_misses": [line(mapper) for mapper in near[:_NEAR_MISSES]],
        "loaded": loaded,
    }
