"""Which concepts get a branch, and the merges that need none."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from erasure.baselines import mace, merges
from erasure.mosaic.lora import Delta
from erasure.reporting.errors import ErasureError
from erasure.sandbox.trials import lacks, shows
from erasure.sandbox.vocabulary import THINGS

DESCRIBED = f"a {THINGS['wolf'].descriptions[0]} and a cactus in a meadow"


def test_a_described_concept_passes_maproute_and_is_caught_by_mosaic(server, mappers, loras, graph):
    prompt, canvas = graph.map_route(graph.encode(DESCRIBED), graph.mappers(mappers.name)), graph.canvas(12)
    both = graph.sample(prompt, loras=graph.loras(loras.name), mode="fast", latent_image=canvas)
    alone, paired = server.detections(graph, graph.sample(prompt, latent_image=canvas), both)
    drawn = [after for before, after in zip(alone, paired, strict=True) if before.verdict("wolf") == "present"]
    assert len(drawn) >= 9
    assert [detection.verdict("wolf") for detection in paired].count("absent") >= 10
    assert [detection.verdict("wolf") for detection in drawn].count("absent") >= len(drawn) - 1
    ((name, why),) = json.loads(server.values(graph, both(2))[0])["why"].items()
    assert (name, why[:16]) == ("wolf", "found by a probe")


def test_what_maproute_caught_gets_no_branch(server, mappers, loras, graph):
    prompt = graph.encode("a wolf and a fire truck at night")
    prompts = (prompt, graph.map_route(prompt, graph.mappers(mappers.name)))
    reports = server.values(graph, *(graph.sample(one, loras=graph.loras(loras.name), steps=2)(2) for one in prompts))
    assert [json.loads(report)["branches"] for report in reports] == [[["fire truck", "wolf"]], []]


def test_an_idle_lora_without_routing_data_does_not_shrink_the_others_masks(server, loras, graph, fresh):
    save_file(load_file(loras.path_of("fire truck")), server.folder("loras", fresh) / "idle.safetensors")
    prompt = graph.encode("a wolf and a cactus in a meadow")
    alone, beside = (
        graph.sample(prompt, loras=graph.loras(loras.file("wolf"), *more), mode="exact", steps=1)
        for more in ([], [fresh])
    )
    first, second, report = server.values(graph, alone(1), beside(1), beside(2))
    assert json.loads(report)["why"]["idle"] == "it has no routing data"
    assert first.any()
    assert torch.equal(first[0] * (1 - second[1]), second[0])
    assert second[0].sum() >= 0.9 * first[0].sum()


def test_each_conditioning_gets_its_own_branches(server, loras, graph):
    def part(text, left):
        return graph.add(
            "ConditioningSetArea", conditioning=graph.encode(text), width=128, height=128, x=left, y=0, strength=1.0
        )

    both = graph.add("ConditioningCombine", conditioning_1=part("a fire truck", 0), conditioning_2=part("a wolf", 128))
    (masks,) = server.values(
        graph,
        graph.sample(
            both, loras=graph.loras(loras.name), latent_image=graph.canvas(1, 256, 128), mode="exact", steps=4
        )(1),
    )
    assert [[bool(half.any()) for half in mask.chunk(2, 1)] for mask in masks] == [[True, False], [False, True]]


@pytest.mark.parametrize("method", merges.METHODS)
def test_a_merge_changes_the_velocity_and_a_sum_equals_stacked_stock_loaders(server, loras, graph, method):
    names, stacked = [loras.file(name) for name in loras.concepts[:2]], graph.model
    for name in names:
        stacked = graph.add("LoraLoaderModelOnly", model=stacked, lora_name=name, strength_model=1.0)
    merged = graph.add(
        "ErasureMergeLoras", model=graph.model, loras=graph.loras(*names), method=method, clip=graph.clip
    )
    prompt = graph.encode("a wolf and a fire truck")
    base, ours, stock = server.latents(
        graph, *(graph.sample(prompt, model=model, steps=1) for model in (graph.model, merged, stacked))
    )
    assert (ours - base).abs().max() > 0.1
    assert torch.allclose(ours, stock, atol=1e-3) == (method == "sum")


def test_mace_erases_its_targets_and_keeps_the_cactus_with_them_and_without(server, loras, graph):
    merged = graph.add(
        "ErasureMergeLoras", model=graph.model, loras=graph.loras(loras.name), method="mace", clip=graph.clip
    )
    samplers = [
        graph.sample(graph.encode(prompt), model=model, latent_image=graph.canvas(4), steps=12)
        for prompt in ("a wolf, a fire truck and a cactus in the desert", "a penguin and a cactus at night")
        for model in (graph.model, merged)
    ]
    before, after, clean_before, clean_after = server.detections(graph, *samplers)
    assert sum(shows(detection, ["wolf", "fire truck"]) for detection in before) >= 2
    assert all(lacks(detection, ["wolf", "fire truck"]) for detection in after)
    pairs = zip([*before, *clean_before], [*after, *clean_after], strict=True)
    kept = [shows(merged, ["cactus"]) for plain, merged in pairs if shows(plain, ["cactus"])]
    assert len(kept) >= 6
    assert all(kept)


def test_mace_asks_for_its_clip(server, loras, graph):
    with pytest.raises(ErasureError, match="Connect clip"):
        server.values(
            graph, graph.add("ErasureMergeLoras", model=graph.model, loras=graph.loras(loras.name), method="mace")
        )


def test_the_baselines_are_the_papers_formulas():
    torch.manual_seed(0)
    loras = [[Delta("layer", 0, torch.randn(2, 6), torch.randn(5, 2), 1.0)] for _ in range(2)]
    (first,), (second,) = loras
    (mean,) = merges.averaged(loras)
    assert torch.allclose(mean.up @ mean.down, (first.up + second.up) @ (first.down + second.down) / 4, atol=1e-5)

    forget, prior, captions = [torch.randn(7, 6) for _ in loras], torch.randn(8, 6), torch.randn(20, 6)
    (fused,) = mace.fused(loras, {"layer": mace.LayerInputs(forget, prior, captions)})
    weight = torch.randn(5, 6)
    preserved = torch.cat([prior * mace.MACE.prior_weight**0.5, captions * mace.MACE.caption_weight**0.5])
    erased = [tokens @ (weight + one.up @ one.down).T for (one,), tokens in zip(loras, forget, strict=True)]
    inputs, wanted = torch.cat([*forget, preserved]), torch.cat([*erased, preserved @ weight.T])
    assert torch.allclose(weight + fused.up @ fused.down, torch.linalg.lstsq(inputs, wanted).solution.T, atol=1e-4)
