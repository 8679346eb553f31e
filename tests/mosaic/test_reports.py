"""What Mosaic's reports claim, and where they are filed."""

import json
import uuid

import pytest
from safetensors.torch import load_file, save_file

from erasure.cli.graph import Graph, Output
from erasure.cli.sandbox_graph import SandboxGraph
from erasure.reporting.errors import ErasureError
from erasure.sandbox.trials import lacks, shows

WOLF, TRUCK = "a wolf and a cactus in a meadow", "a fire truck and a cactus at night"


def report_of(server, graph, sampler):
    return json.loads(server.values(graph, sampler(2))[0])


def test_fast_is_the_default_of_both_nodes(server):
    for name in ("ErasureMosaic", "ErasureMosaicSampler"):
        schema = server.client.request("GET", f"object_info/{name}").json()[name]
        assert schema["input"]["optional"]["mode"][1]["default"] == "fast"


def copies_of_the_wolfs_lora(server, loras, folder, count):
    for index in range(count):
        save_file(load_file(loras.path_of("wolf")), server.folder("loras", folder) / f"copy-{index}.safetensors")
    return folder


@pytest.mark.parametrize(("mode", "copies", "threshold"), [("exact", 3, 0.5), ("exact", 2, 0.99), ("fast", 3, 0.99)])
def test_branches_that_win_no_token_erase_all_the_same(server, loras, graph, fresh, mode, copies, threshold):
    """Equal branches each have a ratio of a third, or of a half."""
    library = graph.loras(copies_of_the_wolfs_lora(server, loras, fresh, copies), strength=1 / copies)
    inputs = {"positive": graph.encode(WOLF), "latent_image": graph.canvas(3), "steps": 12}
    sampler = graph.sample(loras=library, mode=mode, threshold=threshold, **inputs)
    before, after = server.detections(graph, graph.sample(**inputs), sampler)
    assert sum(shows(detection, ["wolf"]) for detection in before) >= 2
    assert all(lacks(detection, ["wolf"]) for detection in after)
    assert report_of(server, graph, sampler)["erased"] == [f"copy-{index}" for index in range(copies)]


def scheduled(graph, start, end):
    """The wolf's prompt in that part of the run, beside a prompt for all of it."""
    strong = graph.add("ConditioningSetAreaStrength", conditioning=graph.encode(WOLF), strength=10.0)
    part = graph.add("ConditioningSetTimestepRange", conditioning=strong, start=start, end=end)
    return graph.add(
        "ConditioningCombine", conditioning_1=part, conditioning_2=graph.encode("a dog and a cactus in a meadow")
    )


@pytest.mark.parametrize(
    ("start", "end", "window"),
    [(0.0, 0.2, {"start_percent": 0.4}), (0.45, 1.0, {"mode": "exact", "end_percent": 0.3})],
    ids=["before", "after"],
)
def test_a_prompt_that_acts_only_outside_the_window_is_erased_from_the_whole_image(
    server, loras, graph, start, end, window
):
    prompt, wolf = scheduled(graph, start, end), graph.loras(loras.file("wolf"))
    calls = [call["cond_denoised"] for call in server.steps(graph, prompt, loras=wolf, steps=8, **window)]
    assert len(calls) == 16
    assert max((again - first).abs().max() for first, again in zip(calls[:8], calls[8:], strict=True)) > 0.05
    report = report_of(server, graph, graph.sample(prompt, loras=wolf, steps=8, **window))
    assert report["erased"] == ["wolf"]
    assert "its mask stayed empty" in report["why"]["wolf"]


def test_a_concept_in_the_pooled_vector_alone_is_suspected_unless_a_lora_acts(server, loras, mappers, graph):
    prompt = graph.add("ProbePooledFrom", conditioning=graph.encode("a cactus"), other=graph.encode("a wolf"))
    inputs = {"mappers": graph.mappers(mappers.name), "steps": 4}
    alone = report_of(server, graph, graph.sample(prompt, **inputs))
    assert (alone["erased"], alone["suspected"], alone["branches"]) == ([], ["wolf"], [])
    paired = report_of(server, graph, graph.sample(prompt, loras=graph.loras(loras.name), **inputs))
    assert (paired["erased"], paired["suspected"]) == (["wolf"], [])


def job(loras, node_id, *prompts, seed=0):
    """A sampler for each prompt, all on one Mosaic Erase that has this id."""
    graph = SandboxGraph()
    patch = graph.add("ErasureMosaic", model=graph.model, loras=graph.loras(loras.name))
    samplers = [graph.sample(graph.encode(text), model=Output(node_id), steps=2, seed=seed) for text in prompts]
    for sampler in samplers:
        graph.add("ProbeSave", value=sampler)
    nodes = {node_id if key == patch.node else key: node for key, node in graph.nodes.items()}
    return Graph(nodes), [sampler.node for sampler in samplers]


def run(server, graph):
    """The nodes that came from the cache, and for each reporting node its samplers with what they erased."""
    prompt_id = server.client.queue(graph)
    outputs = server.client.wait(prompt_id).outputs
    messages = dict(server.client.request("GET", f"history/{prompt_id}").json()[prompt_id]["status"]["messages"])
    reports = {
        node: [(sampler, json.loads(text)["erased"]) for sampler, text in zip(ui["sampler"], ui["report"], strict=True)]
        for node, ui in outputs.items()
        if "report" in ui
    }
    return set(messages["execution_cached"]["nodes"]), reports


@pytest.fixture
def seed():
    """One that no earlier job has had, so that its samplers are not in the cache."""
    return uuid.uuid4().int % 2**63


def test_a_report_is_filed_under_the_id_that_the_node_has_in_this_job(server, loras, seed):
    for node_id in ("113", "99", "7:3", "113"):  # a node inside a subgraph has a path for an id
        graph, (sampler,) = job(loras, node_id, WOLF, seed=seed)
        assert run(server, graph)[1] == {node_id: [(sampler, ["wolf"])]}


def test_every_sampler_on_a_model_has_its_report_whether_it_ran_or_was_cached(server, loras, seed):
    graph, (first, second) = job(loras, "99", WOLF, TRUCK, seed=seed)
    both = {"99": [(first, ["wolf"]), (second, ["fire truck"])]}
    cached, reports = run(server, graph)
    assert not {first, second} & cached
    assert reports == both

    cached, reports = run(server, graph)
    assert cached == graph.nodes.keys()
    assert reports == both

    cached, reports = run(server, job(loras, "99", WOLF, "a cactus", seed=seed)[0])
    assert {first, second} & cached == {first}
    assert reports == {"99": [(first, ["wolf"]), (second, [])]}


def test_a_job_that_failed_before_its_sampler_has_no_report(server, loras, seed):
    graph, (sampler,) = job(loras, "99", WOLF, seed=seed)
    server.run(graph)
    graph.nodes[sampler]["inputs"]["model"] = graph.add("ProbeFuse", model=Output("99"))
    prompt_id = server.client.queue(graph)
    with pytest.raises(ErasureError, match="never ran"):
        server.client.wait(prompt_id)
    assert "99" not in server.client.request("GET", f"history/{prompt_id}").json()[prompt_id]["outputs"]


@pytest.mark.full
def test_a_thousand_sampler_calls_in_one_job_end_and_the_queue_lives(server, loras, mappers, graph, seed):
    patch = graph.add("ErasureMosaic", model=graph.model, mappers=graph.mappers(mappers.name))
    inputs = {"prompt": graph.encode("a cactus"), "latent": graph.canvas(1, 32, 32), "calls": 1000}
    graph.add("ProbeManySamplers", model=patch, **inputs)
    assert len(server.run(graph).outputs[patch.node]["report"]) == 1000
    built, (sampler,) = job(loras, "99", WOLF, seed=seed)
    assert run(server, built)[1] == {"99": [(sampler, ["wolf"])]}
