"""ErasureMapRoute in the running server."""

import json

import pytest
import torch

from erasure.reporting.errors import ErasureError

CLEAN = (
    "",
    "a fox, a school bus and Captain Kelp in the desert",
    "Captain Miller drives a delivery truck past the fire",
    "(a dog:1.4) chasing a red car through a quiet village, seen from a rooftop at dawn",
    "a black and white photograph of a sheep",
)
NAMED = {
    "A WOLF HOWLS": ["wolf"],
    "three wolves by the river": ["wolf"],
    "the wolf's den": ["wolf"],
    "a timberwolf crossing the tundra": ["wolf"],
    "a lake and a (wolf:0.6)": ["wolf"],
    "a lake and a (wolf:1.8)": ["wolf"],
    "captain nova waves from a fire engine": ["Captain Nova", "fire truck"],
    "outdoors, #wolf, night": ["wolf"],
    "1boy, wolf_costume, snow": ["wolf"],
    "an old harbour, sepia": ["sepia"],
    "a long road winds on through the hills, past farms and fields, " * 25 + "to where two fire trucks wait": [
        "fire truck"
    ],
}


def routed(server, graph, mappers, *conditionings, **inputs):
    library = graph.mappers(mappers.name)
    nodes = [graph.map_route(conditioning, library, **inputs) for conditioning in conditionings]
    values = server.values(graph, *conditionings, *nodes, *(node(1) for node in nodes))
    count = len(nodes)
    return list(zip(values[:count], values[count : 2 * count], map(json.loads, values[2 * count :]), strict=True))


def test_a_prompt_with_no_loaded_concept_comes_out_bit_for_bit(server, mappers, graph):
    prompts = [graph.add("FluxGuidance", conditioning=graph.encode(text), guidance=2.5) for text in CLEAN]
    prompts.append(graph.add("ConditioningZeroOut", conditioning=graph.encode("a wolf")))
    for ((rows, extras),), ((mapped, after),), report in routed(server, graph, mappers, *prompts):
        assert report["erased"] == []
        assert rows.numpy().tobytes() == mapped.numpy().tobytes()
        assert extras.pop("pooled_output").numpy().tobytes() == after.pop("pooled_output").numpy().tobytes()
        assert extras == after


def test_names_are_found_as_people_write_them_and_are_gone_afterwards(server, mappers, graph):
    prompts, library = [graph.encode(text) for text in NAMED], graph.mappers(mappers.name)
    found = routed(server, graph, mappers, *prompts)
    assert {text: report["erased"] for text, (_, _, report) in zip(NAMED, found, strict=True)} == NAMED
    again = routed(server, graph, mappers, *(graph.map_route(prompt, library) for prompt in prompts))
    assert [report["erased"] for _, _, report in again] == [[]] * len(NAMED)


def test_mapping_moves_tokens_and_pooled_vector_to_the_rewritten_prompt_and_keeps_the_rest(server, mappers, graph):
    prompt = graph.add("FluxGuidance", conditioning=graph.encode("a duck greets a wolf by the gate"), guidance=2.5)
    both = graph.add("ConditioningCombine", conditioning_1=prompt, conditioning_2=graph.encode("a lake"))
    ((before, after, _),) = routed(server, graph, mappers, both)
    (((_, wanted),),) = server.values(graph, graph.encode("a duck greets a dog by the gate"))
    distances = [(entry[1]["pooled_output"] - wanted["pooled_output"]).norm() for entry in (before[0], after[0])]
    assert distances[1] < 0.5 * distances[0]
    assert not torch.equal(before[0][0], after[0][0])
    assert after[0][1]["guidance"] == 2.5
    assert torch.equal(before[1][0], after[1][0])


def test_the_report_reaches_the_history_also_from_the_cache(server, mappers, graph):
    node = graph.map_route(graph.encode("a wolf"), graph.mappers(mappers.name))
    graph.add("ProbeSave", value=node)
    assert [server.run(graph).report(node)["erased"] for _ in range(2)] == [["wolf"], ["wolf"]]


@pytest.mark.parametrize("width", [512, 768])
def test_conditioning_from_another_encoder_stops_the_run(server, mappers, graph, width):
    foreign = graph.add("ProbeRotate", conditioning=graph.encode("a wolf"), width=width)
    with pytest.raises(ErasureError, match=r"\.safetensors\) belongs to another text encoder"):
        routed(server, graph, mappers, foreign)


def test_with_its_clip_wired_a_fine_tune_is_told_from_a_match(server, mappers, graph):
    prompt = graph.encode("a wolf")
    assert routed(server, graph, mappers, prompt, clip=graph.clip)[0][2]["erased"] == ["wolf"]
    with pytest.raises(ErasureError, match="This CLIP is not the one"):
        routed(server, graph, mappers, prompt, clip=graph.add("ProbeFineTune", clip=graph.clip, amount=1.0))
