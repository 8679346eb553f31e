"""Training LoRAs through the model as users load it."""

import os
import signal
import time
from random import Random

import psutil
import pytest
import torch
from safetensors.torch import load_file

from erasure.baselines import paper_lora
from erasure.cli.launch import launch
from erasure.cli.sandbox_graph import SandboxGraph
from erasure.reporting.errors import ErasureError
from erasure.sandbox.trials import Tally, trial

QUICK = {"steps": 45, "learning_rate": 2e-3}


def training(folder, model=lambda graph: graph.model, **inputs):
    graph = SandboxGraph()
    return graph, graph.train_loras(graph.concepts(["duck"]), folder, model=model(graph), **QUICK | inputs)


def loaded(form):
    return lambda graph: graph.add("ProbeLoad", form=form)


def weights(folder):
    (path,) = folder.glob("*.safetensors")
    return load_file(path)


def assert_same(first, second):
    assert first.keys() == second.keys()
    assert all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize("checkpointing", [True, False])
def test_gradients_match_finite_differences_and_the_teacher_stays_the_base(server, graph, checkpointing):
    node = graph.add("ProbeGradient", model=graph.model, clip=graph.clip, checkpointing=checkpointing)
    found = server.load(server.run(graph), node)
    assert found["backward"] == pytest.approx(found["differences"], rel=0.005)
    assert found["teacher"]


@pytest.mark.parametrize(
    ("form", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1), ("fp16", 0.02), ("fp8", 0.35), ("scaled fp8", 0.35)]
)
def test_every_precision_gives_the_gradient_from_one_copy_of_the_weights(server, graph, form, tolerance):
    models = (graph.model, graph.add("ProbeLoad", form=form))
    nodes = [graph.add("ProbeGradient", model=model, clip=graph.clip, checkpointing=True) for model in models]
    result = server.run(graph)
    exact, found = (server.load(result, node) for node in nodes)
    assert found["backward"] == pytest.approx(exact["backward"], rel=tolerance)
    assert found["copies"] == 0


def styled(graph):
    return graph.add(
        "LoraLoaderModelOnly", model=graph.model, lora_name=os.path.normpath(styled.name), strength_model=0.5
    )


@pytest.mark.full
@pytest.mark.parametrize("form", ["bf16", "fp16", "fp8", "scaled fp8", "schnell", "with another LoRA"])
def test_a_lora_trained_through_any_form_erases_at_a_larger_size(server, loras, fresh, form):
    styled.name = loras.file("fire truck")
    server.run(training(fresh, styled if form == "with another LoRA" else loaded(form))[0])
    graph, tally, rng = SandboxGraph(), Tally(), Random(3)
    for one in (trial(["duck"], ["cactus"], rng) for _ in range(6)):
        inputs = {"seed": one.seed, "latent_image": graph.canvas(1, 192, 128), "steps": 12}
        samplers = (
            graph.sample(graph.encode(one.prompt), **inputs, **more)
            for more in ({}, {"loras": graph.loras(fresh), "mode": "fast"})
        )
        tally.add(one, *(detections[0] for detections in server.detections(graph, *samplers)))
    assert tally.counted >= 4
    assert tally.erased >= tally.counted - 1
    assert tally.kept >= tally.bystanders - 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (loaded("gguf"), "such as GGUF, cannot be trained. Load it from safetensors"),
        (loaded("fp8 fast"), "Load the model as fp8_e4m3fn"),
        (lambda graph: graph.add("ProbeNotFlux"), "Use MapRoute"),
    ],
)
def test_what_cannot_be_trained_through_is_refused_before_any_work(server, fresh, model, message):
    with pytest.raises(ErasureError, match=message):
        server.run(training(fresh, model)[0])
    assert not list(server.folder("loras", fresh).iterdir())


@pytest.mark.parametrize(
    ("fault", "message"), [("memory", "Lower width and height"), ("overflow", "not finite at step 1")]
)
def test_a_fault_in_training_names_the_remedy_and_writes_no_file(server, fresh, fault, message):
    with pytest.raises(ErasureError, match=message):
        server.run(
            training(
                fresh,
                lambda graph: graph.add("ProbeFault", model=graph.add("ProbeLoad", form="fp32"), fault=fault),
                steps=2,
            )[0]
        )
    assert not list(server.folder("loras", fresh).glob("*.safetensors"))


@pytest.mark.full
def test_a_lora_that_fails_its_check_keeps_its_trajectories_for_a_run_with_other_settings(server, fresh):
    folder = server.folder("loras", fresh)

    def trajectories_after_a_failure(**inputs):
        with pytest.raises(ErasureError, match="training did not take"):
            server.run(training(fresh, **inputs)[0])
        assert not list(folder.glob(".*/state"))
        return {path: path.stat().st_mtime_ns for path in folder.glob(".*/trajectory-*")}

    first = trajectories_after_a_failure(steps=20, learning_rate=1e-6)
    second = trajectories_after_a_failure(steps=33, learning_rate=2e-6)
    assert (len(first), len(second)) == (6, 8)
    assert first.items() <= second.items()

    server.run(training(fresh)[0])
    server.run(training(f"{fresh}/at once")[0])
    assert_same(weights(folder), weights(folder / "at once"))
    assert not list(folder.glob(".*/*"))


def until_half_trained(folder):
    deadline = time.monotonic() + 200
    while not list(folder.glob(".*/state")):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return {path: path.stat().st_mtime_ns for path in folder.glob(".*/trajectory-*")}


@pytest.mark.full
def test_a_cancelled_run_goes_on_within_the_concept_and_ends_as_an_unbroken_one(server, fresh):
    server.run(training(f"{fresh}/whole")[0])
    graph, folder = training(f"{fresh}/broken")[0], server.folder("loras", f"{fresh}/broken")
    prompt_id = server.client.queue(graph)
    done = until_half_trained(folder)
    server.client.request("POST", "interrupt", json={"prompt_id": prompt_id})
    with pytest.raises(ErasureError, match="cancelled"):
        server.client.wait(prompt_id)

    (state,) = folder.glob(".*/state")
    saved, prompt_id = state.stat().st_mtime_ns, server.client.queue(graph)
    while state.stat().st_mtime_ns == saved:
        time.sleep(0.02)
    assert torch.load(state)["step"] == 40
    assert {path: path.stat().st_mtime_ns for path in done} == done
    server.client.wait(prompt_id)
    assert_same(weights(folder), weights(folder.with_name("whole")))
    assert not list(folder.glob(".*/*"))


@pytest.mark.full
def test_a_killed_server_loses_nothing(comfyui, server, fresh, tmp_path):
    server.run(training(fresh)[0])
    with launch(comfyui, tmp_path) as client:
        client.queue(training(fresh)[0])
        until_half_trained(tmp_path / "models" / "loras" / fresh)
        (own,) = (child for child in psutil.Process().children() if str(tmp_path) in child.cmdline())
        own.send_signal(signal.SIGKILL)
    with launch(comfyui, tmp_path) as client:
        client.run(training(fresh)[0])
    assert_same(weights(tmp_path / "models" / "loras" / fresh), weights(server.folder("loras", fresh)))


@pytest.mark.full
def test_the_papers_recipe_trains_queries_and_keys_with_both_of_its_steps(server, fresh):
    graph, node = training(fresh, recipe="paper", steps=80)
    curves = server.run(graph).report(node)["concepts"][0]["losses"]
    assert curves.keys() == {"erase", "preserve"}
    assert sum(curves["erase"][-4:]) < sum(curves["erase"][:4])
    assert {key.split(".")[4] for key in weights(server.folder("loras", fresh))} == {"add_q_proj", "add_k_proj"}


def test_the_attention_losses_have_the_values_worked_out_by_hand():
    heads = torch.tensor([[[0.3], [0.0]], [[0.4], [0.1]]])
    assert float(paper_lora.attention_loss(heads)) == pytest.approx(0.5 + 0.1)
    same, other = torch.tensor([[[1.0], [0.0]]]), torch.tensor([[[0.0], [1.0]]])
    assert float(paper_lora.contrastive_loss(same, other, [same] * 3)) == pytest.approx(-1 / 0.07 - 1.0986, abs=1e-3)
