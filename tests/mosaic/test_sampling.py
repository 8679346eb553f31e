"""The Mosaic nodes in the running server."""

import json
import uuid

import pytest
import torch

from erasure.cli.studio import Studio
from erasure.reporting.errors import ErasureError
from erasure.sandbox.trials import lacks, shows

PROMPT = "a wolf, a fire truck and a cactus in the desert"
CLEAN = "a penguin and a cactus at night"


def plain(server):
    """The stock sampler, made to run again: the host caches by inputs, and a zeroed negative hides its text."""
    studio = Studio()
    negative = studio.add("ConditioningZeroOut", conditioning=studio.encode(uuid.uuid4().hex))
    sampler = studio.sample(studio.encode(PROMPT), negative=negative, steps=8)
    node = studio.add("ProbeSave", value=sampler)
    prompt_id = server.client.queue(studio)
    result = server.client.wait(prompt_id)
    messages = dict(server.client.request("GET", f"history/{prompt_id}").json()[prompt_id]["status"]["messages"])
    assert sampler.node not in messages["execution_cached"]["nodes"]
    return server.load(result, node)["samples"]


def sample(server, prompt, build, **inputs):
    studio = Studio()
    sampler = studio.sample(studio.encode(prompt), **{"steps": 8} | build(studio) | inputs)
    latent, masks, report = server.values(studio, sampler, sampler(1), sampler(2))
    return latent["samples"], masks, json.loads(report)


def whole(library):
    return lambda studio: {"loras": studio.loras(library.name)}


MODES = pytest.mark.parametrize("mode", ["exact", "fast"])


def test_plain_then_erased_then_plain_gives_the_first_image_again(server, loras):
    first, state = plain(server), server.state()
    erased, _, _ = sample(server, PROMPT, whole(loras))
    assert not torch.allclose(first, erased, atol=0.1)
    assert torch.equal(first, plain(server))
    assert server.state() == state


def test_a_lora_that_never_ran_stops_the_run_and_leaves_the_model_clean(server, loras):
    first = plain(server)
    with pytest.raises(ErasureError, match=r"(wolf|fire-truck)-.*never ran"):
        sample(
            server, PROMPT, lambda studio: whole(loras)(studio) | {"model": studio.add("ProbeFuse", model=studio.model)}
        )
    assert torch.equal(first, plain(server))


@MODES
def test_an_image_does_not_depend_on_its_batch_mates(server, loras, studio, mode):
    library, prompt, batch = studio.loras(loras.name), studio.encode(PROMPT), studio.canvas(3)
    alone = [studio.add("LatentFromBatch", samples=batch, batch_index=index, length=1) for index in range(3)]
    every = studio.add("LatentFromBatch", samples=batch, batch_index=0, length=3)
    together, *apart = server.latents(
        studio,
        *(studio.sample(prompt, loras=library, mode=mode, latent_image=latent, steps=8) for latent in (every, *alone)),
    )
    assert (together - torch.cat(apart)).abs().max() < 1e-3
    assert (apart[0] - apart[1]).abs().max() > 1


@MODES
def test_each_prompt_of_a_batch_gets_its_own_branches(server, loras, studio, mode):
    library, clean, wolf = studio.loras(loras.name), studio.encode(CLEAN), studio.encode(PROMPT)
    inputs = {"latent_image": studio.canvas(2), "steps": 8}
    mixed, stock, erased = server.latents(
        studio,
        studio.sample(studio.add("ProbeBatch", conditioning=clean, other=wolf), loras=library, mode=mode, **inputs),
        studio.sample(clean, **inputs),
        studio.sample(wolf, loras=library, mode=mode, **inputs),
    )
    assert (mixed - torch.stack([stock[0], erased[1]])).abs().max() < 1e-3


def test_only_concepts_in_the_prompt_get_a_branch_unless_all_are_asked_for(server, loras):
    chosen, masks, report = sample(server, PROMPT, whole(loras), mode="exact")
    by_hand, _, _ = sample(
        server,
        PROMPT,
        lambda studio: {"loras": studio.loras(loras.file("fire truck"), loras.file("wolf"))},
        mode="exact",
    )
    assert report["erased"] == ["fire truck", "wolf"]
    assert report["branches"] == [["fire truck"], ["wolf"]]
    assert masks.shape == (2, 128, 128)
    assert torch.equal(chosen, by_hand)
    assert len(sample(server, PROMPT, whole(loras), mode="exact", branches="all")[2]["branches"]) == 3


@MODES
def test_a_prompt_with_no_loaded_concept_gives_the_stock_image_and_empty_masks(server, loras, mappers, studio, mode):
    inputs = {"latent_image": studio.canvas(2), "steps": 8}
    prompt = studio.encode(CLEAN)
    sampler = studio.sample(
        prompt, loras=studio.loras(loras.name), mappers=studio.mappers(mappers.name), mode=mode, **inputs
    )
    ours, stock, masks, report = server.values(studio, sampler, studio.sample(prompt, **inputs), sampler(1), sampler(2))
    assert torch.equal(ours["samples"], stock["samples"])
    assert torch.equal(masks, torch.zeros(2, 128, 128))
    assert (json.loads(report)["erased"], json.loads(report)["suspected"]) == ([], [])


def test_the_negative_prompt_is_never_erased_from(server, loras):
    def first_step(build):
        studio = Studio()
        prompts = {"positive": studio.encode("a wolf"), "negative": studio.encode("a wolf in the snow")}
        return server.steps(studio, **prompts, cfg=2.0, steps=2, **build(studio))[0]

    erased, stock = first_step(whole(loras)), first_step(lambda _: {})
    assert torch.equal(erased["uncond_denoised"], stock["uncond_denoised"])
    assert (erased["cond_denoised"] - stock["cond_denoised"]).abs().max() > 0.05


def test_the_window_is_a_share_of_this_runs_steps_at_an_odd_size(server, loras):
    def build(studio):
        start = studio.sample(studio.encode(PROMPT), latent_image=studio.canvas(1, 136, 120), steps=8)
        return whole(loras)(studio) | {"latent_image": start}

    _, masks, report = sample(server, PROMPT, build, mode="exact", denoise=0.2, sampler_name="dpm_2")
    assert report["blended_steps"] == 7
    assert masks.shape == (2, 120, 136)
    assert 0 < masks.max() <= 1


def test_the_patch_under_a_stock_sampler_equals_the_sampler_and_reports_to_each_history(server, loras):
    reports = []
    for prompt in (PROMPT, CLEAN):
        studio = Studio()
        patch = studio.add("ErasureMosaic", model=studio.model, loras=studio.loras(loras.name))
        saved = studio.add("ProbeSave", value=studio.sample(studio.encode(prompt), model=patch, steps=8))
        prompt_id = server.client.queue(studio)
        latent = server.load(server.client.wait(prompt_id), saved)["samples"]
        expected, _, report = sample(server, prompt, whole(loras))
        assert torch.equal(latent, expected)
        reports.append((prompt_id, report))
    for prompt_id, report in reports:
        assert [json.loads(text) for text in server.client.wait(prompt_id).outputs[patch.node]["report"]] == [report]


def test_two_patches_on_one_model_each_erase_their_own_concept(server, loras, studio):
    model = studio.model
    for name in ("wolf", "fire truck"):
        model = studio.add("ErasureMosaic", model=model, loras=studio.loras(loras.file(name)))
    inputs = {"positive": studio.encode(PROMPT), "latent_image": studio.canvas(4), "steps": 12}
    before, after = server.readings(studio, *(studio.sample(model=one, **inputs) for one in (studio.model, model)))
    assert sum(shows(reading, ["wolf", "fire truck"]) for reading in before) >= 2
    assert all(lacks(reading, ["wolf", "fire truck"]) for reading in after)


def test_a_style_is_erased_from_the_whole_picture(server, mappers, studio):
    prompt = studio.encode("a cactus and a duck in a meadow, in sepia style")
    sampler = studio.sample(prompt, mappers=studio.mappers(mappers.name))
    (before,), (after,) = server.readings(studio, studio.sample(prompt), sampler)
    assert (before.verdict("sepia"), after.verdict("sepia")) == ("present", "absent")
    assert server.values(studio, sampler(1))[0].min() == 1


@pytest.mark.parametrize("inputs", [{"start_percent": 0.9, "end_percent": 0.5}, {"start_percent": 0.01, "steps": 1}])
def test_a_window_without_a_step_is_refused(server, loras, inputs):
    with pytest.raises(ErasureError, match="Widen the window"):
        sample(server, PROMPT, whole(loras), **inputs)


def test_mosaic_with_nothing_to_erase_with_is_refused(server, studio):
    with pytest.raises(ErasureError, match="Connect loras, mappers or both"):
        server.values(studio, studio.add("ErasureMosaic", model=studio.model))


def test_a_sampler_that_goes_around_mosaic_in_some_steps_stops_the_run(server, loras):
    with pytest.raises(ErasureError, match="around Mosaic"):
        sample(
            server,
            PROMPT,
            lambda studio: whole(loras)(studio) | {"model": studio.add("ProbeBypass", model=studio.model)},
        )


def test_a_model_that_is_not_flux_is_pointed_to_maproute(server, loras, studio):
    with pytest.raises(ErasureError, match="Use MapRoute"):
        server.values(
            studio, studio.add("ErasureMosaic", model=studio.add("ProbeNotFlux"), loras=studio.loras(loras.name))
        )


def test_a_lora_routed_for_another_encoder_stops_the_run(server, loras, studio):
    prompt = studio.add("ProbeRotate", conditioning=studio.encode(PROMPT), width=512)
    with pytest.raises(ErasureError, match="another text encoder"):
        server.latents(studio, studio.sample(prompt, loras=studio.loras(loras.name)))


def test_a_target_that_fills_the_frame_gets_the_whole_of_it(server, loras, studio):
    prompt, library = studio.encode("a close-up of a fire truck in the snow"), studio.loras(loras.file("fire truck"))
    mended, published = (studio.sample(prompt, loras=library, mode="exact", branches=way) for way in ("auto", "all"))
    whole, half = server.values(studio, mended(1), published(1))
    assert whole.min() > 0.8
    assert half.mean() < 0.7
