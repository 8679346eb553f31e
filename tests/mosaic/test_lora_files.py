"""Other people's LoRAs, and broken ones, in the running server."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from erasure.errors import ErasureError
from erasure.sandbox.trials import Tally, erasure_trials

STEM = "transformer.transformer_blocks.0.attn.add_q_proj"


def place(server, folder, tensors, name="theirs.safetensors"):
    save_file(tensors, server.folder("loras", folder) / name)
    return f"{folder}/{name}"


def test_a_bf16_lora_in_diffusers_keys_without_metadata_loads_and_erases(server, loras, studio, fresh):
    tensors = {key: value.bfloat16() for key, value in load_file(loras.path_of("wolf")).items()}
    assert set(tensors) == {
        f"transformer.transformer_blocks.{block}.attn.add_{letter}_proj.lora_{half}.weight"
        for block in range(4)
        for letter in "qk"
        for half in "AB"
    }
    theirs, tally = studio.loras(place(server, fresh, tensors)), Tally()
    trials = erasure_trials(["wolf"], 1, 10, seed=21)
    samplers = [
        studio.sample(studio.encode(trial.prompt), seed=trial.seed, **inputs)
        for trial in trials
        for inputs in ({}, {"loras": theirs})
    ]
    readings = server.readings(studio, *samplers)
    for trial, (before,), (after,) in zip(trials, readings[::2], readings[1::2], strict=True):
        tally.add(trial, before, after)
    assert tally.counted >= 6
    assert tally.erased >= 0.6 * tally.counted
    assert server.run(studio).report(samplers[1])["why"] == {"theirs": "it has no routing data"}


def test_alpha_and_strength_scale_a_lora(server, loras, studio, fresh):
    tensors = load_file(loras.path_of("wolf"))
    halved = tensors | {key.replace("lora_A.weight", "alpha"): torch.tensor(4.0) for key in tensors if "lora_A" in key}
    name, prompt = place(server, fresh, halved), studio.encode("a wolf in the snow")
    libraries = (studio.loras(loras.file("wolf")), studio.loras(name, strength=2.0), studio.loras(name))
    ours, doubled, weak = server.latents(studio, *(studio.sample(prompt, loras=one, steps=4) for one in libraries))
    assert torch.equal(ours, doubled)
    assert not torch.allclose(ours, weak, atol=0.01)


BROKEN = {
    "all zero": lambda tensors: {key: value * ("lora_A" in key) for key, value in tensors.items()},
    "not finite": lambda tensors: tensors | {f"{STEM}.lora_B.weight": torch.full((128, 8), torch.nan)},
    "fits no layer": lambda tensors: {f"unet.{key}": value for key, value in tensors.items()},
    "fit no layer": lambda tensors: tensors | {f"{STEM.replace('.0.', '.18.')}.lora_A.weight": torch.ones(8, 128)},
    "made for another model": lambda tensors: tensors | {f"{STEM}.lora_A.weight": torch.ones(8, 3072)},
    "cannot apply": lambda tensors: tensors | {f"{STEM}.dora_scale": torch.ones(128, 1)},
    "only half": lambda tensors: {key: value for key, value in tensors.items() if key != f"{STEM}.lora_A.weight"},
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_lora_that_would_not_erase_in_full_is_refused_by_name(server, loras, studio, fresh, fault):
    name = place(server, fresh, BROKEN[fault](load_file(loras.path_of("wolf"))))
    with pytest.raises(ErasureError, match=rf"theirs\.safetensors.*{fault}"):
        server.values(studio, studio.add("ErasureMosaic", model=studio.model, loras=studio.loras(name)))
