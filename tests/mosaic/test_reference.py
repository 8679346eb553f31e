"""The pack in the running server, against diffusers and peft on the same weights."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.reference import Reference
from erasure.cli.sandbox_graph import SandboxGraph

PROMPT = "a wolf, Captain Nova and a fire truck in the snow"


def conditioning(server, prompt=PROMPT):
    graph = SandboxGraph()
    return server.values(graph, graph.encode(prompt))[0]


def velocity(step):
    return Reference.tokens((step["input"] - step["cond_denoised"]) / step["sigma"].view(-1, 1, 1, 1))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_exact_mode_is_the_published_rule_at_every_step(server, loras, graph, count):
    names = loras.concepts[:count]
    chain = graph.loras(*map(loras.file, names))
    steps = server.steps(
        graph, graph.encode(PROMPT), loras=chain, mode="exact", latent_image=graph.canvas(2), seed=count
    )
    reference, prompt = Reference([loras.path_of(name) for name in names]), conditioning(server)

    assert len(steps) == 28
    owned, ties = np.zeros(count), 0
    for index, step in enumerate(steps):
        expected, claims = reference.mosaic(step["input"], step["sigma"], prompt, index)
        # A claim within rounding of the threshold may fall either way.
        clear = torch.from_numpy((np.abs(claims - 0.5) > 1e-4).all(0))
        assert (velocity(step) - expected)[clear].abs().max() < 1e-4, f"step {index}"
        owned += (claims >= 0.5).sum((1, 2))
        ties += int((~clear).sum())
    assert owned.min() > 20
    assert ties <= 3


@pytest.mark.full
def test_mask_output_is_the_share_of_blended_steps_for_each_image_then_each_branch(server, loras, graph):
    names = loras.concepts[:2]
    inputs = {
        "loras": graph.loras(*map(loras.file, names)),
        "latent_image": graph.canvas(2, 192, 128),
        "mode": "exact",
    }
    steps = server.steps(graph, graph.encode(PROMPT), **inputs)
    (masks,) = server.values(graph, graph.sample(graph.encode(PROMPT), **inputs)(1))

    reference, prompt = Reference([loras.path_of(name) for name in names]), conditioning(server)
    claims = [reference.mosaic(step["input"], step["sigma"], prompt, index)[1] for index, step in enumerate(steps[:22])]
    shares = (np.stack(claims) >= 0.5).mean(0).transpose(1, 0, 2).reshape(4, 8, 12)
    assert masks.shape == (4, 128, 192)
    assert shares.max() > 0.3
    assert np.abs(masks.numpy() - np.kron(shares, np.ones((16, 16)))).mean() < 2e-4  # room for a tie or two


def test_a_trained_lora_gives_one_velocity_in_the_pack_the_stock_loader_and_diffusers(server, loras):
    def run(inputs):
        graph = SandboxGraph()
        return server.steps(graph, graph.encode(PROMPT), **inputs(graph))

    def stock(graph):
        strengths = {"strength_model": 1.0, "strength_clip": 0.5}  # as in no other test, so that the loader runs
        return {"model": graph.add("LoraLoader", model=graph.model, clip=graph.clip, lora_name=name, **strengths)}

    name, path, prompt = (
        str(loras.path_of("wolf").relative_to(loras.path.parent)),
        loras.path_of("wolf"),
        conditioning(server),
    )
    reference, log = Reference([path]), server.home / "comfyui.log"
    logged_before = log.stat().st_size

    # After its hand-over, fast mode runs the LoRA alone.
    ours = run(lambda graph: {"loras": graph.loras(name), "mode": "fast"})[7:]
    for step in (*ours, *run(stock)):
        expected = reference.velocity(step["input"], step["sigma"], prompt, "lora0")
        assert (velocity(step) - expected).abs().max() < 1e-4
    assert (velocity(ours[0]) - reference.velocity(ours[0]["input"], ours[0]["sigma"], prompt)).abs().max() > 0.1

    assert b"lora key not loaded" not in log.read_bytes()[logged_before:]
    in_diffusers = [key for key, _ in reference.pipeline.transformer.named_parameters() if "lora_" in key]
    assert len(in_diffusers) == len(load_file(path))
