"""Mosaic among what people wire around FLUX."""

import json
import os
import re

import pytest
import torch
from safetensors.torch import save_file

from erasure.cli.studio import Studio, read_picture
from erasure.sandbox.trials import lacks, shows

PROMPT = "a wolf and a cactus in a meadow"


def erasing(studio, loras, model=None, **inputs):
    return studio.add("ErasureMosaic", model=model or studio.model, loras=studio.loras(loras.name), **inputs)


def ksampler(**inputs):
    return lambda studio, model, prompt: studio.sample(
        prompt, **{"model": model, "latent_image": studio.canvas(3), "steps": 12} | inputs
    )


def advanced(studio, model, prompt, sigmas=None, latent=None, noise=None):
    return studio.add(
        "SamplerCustomAdvanced",
        noise=noise or studio.add("RandomNoise", noise_seed=1),
        guider=studio.add("BasicGuider", model=model, conditioning=prompt),
        sampler=studio.add("KSamplerSelect", sampler_name="euler"),
        sigmas=sigmas or studio.add("BasicScheduler", model=model, scheduler="simple", steps=12, denoise=1.0),
        latent_image=latent or studio.canvas(3),
    )


def split(studio, model, prompt):
    halves = studio.add(
        "SplitSigmas",
        sigmas=studio.add("BasicScheduler", model=model, scheduler="simple", steps=16, denoise=1.0),
        step=5,
    )
    return advanced(
        studio, model, prompt, halves(1), advanced(studio, model, prompt, halves), studio.add("DisableNoise")
    )


def second_pass(studio, model, prompt):
    return ksampler(latent_image=ksampler()(studio, model, prompt), denoise=0.4, seed=9)(studio, model, prompt)


def inpainting(studio, model, prompt):
    scene = ksampler()(studio, studio.model, studio.encode("an empty landscape in a meadow"))
    mask = studio.add(
        "MaskComposite",
        destination=studio.add("SolidMask", value=0.0, width=128, height=128),
        source=studio.add("SolidMask", value=1.0, width=128, height=64),
        x=0,
        y=64,
        operation="add",
    )
    return ksampler(latent_image=studio.add("SetLatentNoiseMask", samples=scene, mask=mask), seed=4)(
        studio, model, prompt
    )


def area(studio, model, prompt):
    right = studio.add("ConditioningSetArea", conditioning=prompt, width=128, height=128, x=64, y=0, strength=8.0)
    both = studio.add("ConditioningCombine", conditioning_1=right, conditioning_2=studio.encode("in a meadow"))
    return ksampler(latent_image=studio.canvas(3, 192, 128))(studio, model, both)


def controlled(studio, model, prompt):
    hint = studio.add("EmptyImage", width=128, height=128, batch_size=1, color=0x808080)
    inputs = {"strength": 0.3, "start_percent": 0.0, "end_percent": 1.0, "vae": studio.vae, "image": hint}
    return ksampler()(
        studio,
        model,
        studio.add(
            "ControlNetApplyAdvanced",
            positive=prompt,
            negative=prompt,
            control_net=studio.add("ProbeControlNet"),
            **inputs,
        ),
    )


WIRINGS = {
    "SamplerCustomAdvanced": advanced,
    "CFG": ksampler(cfg=1.5),
    "four steps": ksampler(steps=4),
    "split sigmas": split,
    "a second pass": second_pass,
    "inpainting": inpainting,
    "an area": area,
    "ControlNet": controlled,
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_the_wolf_that_the_base_draws_is_gone_in_both_modes(server, loras, studio, wiring):
    models = (studio.model, erasing(studio, loras, mode="exact"), erasing(studio, loras))
    readings = server.readings(studio, *(WIRINGS[wiring](studio, model, studio.encode(PROMPT)) for model in models))
    base, exact, fast = ([reading.verdict("wolf") for reading in column] for column in readings)
    drawn = [index for index, verdict in enumerate(base) if verdict == "present"]
    assert len(drawn) >= 2
    assert [exact[index] for index in drawn].count("absent") >= 2
    assert "present" not in fast
    assert [fast[index] for index in drawn] == ["absent"] * len(drawn)


def halves(server, studio, sampler):
    """The judge's readings of each image's left and right half."""
    node = studio.picture(sampler)
    images = server.run(studio).images(node)
    return [read_picture(image.crop((left, 0, left + 128, 128))) for image in images for left in (0, 128)]


@pytest.mark.parametrize("batching", ["in turn", "by tile", "by image"])
@pytest.mark.parametrize("cfg", [1.0, 1.5])
def test_tiles_erase_however_they_are_batched(server, loras, studio, batching, cfg):
    inputs = {"latent_image": studio.canvas(1, 256, 128), "steps": 12, "cfg": cfg, "negative": studio.encode("")}
    tiled = studio.add("ProbeTwoTiles", model=studio.model, batching=batching)
    patched_first = studio.add("ProbeTwoTiles", model=erasing(studio, loras), batching=batching)
    plain, erased, in_other_order = (
        studio.sample(studio.encode(PROMPT), model=model, **inputs)
        for model in (tiled, erasing(studio, loras, tiled), patched_first)
    )
    assert all(shows(reading, ["wolf", "cactus"]) for reading in halves(server, studio, plain))
    assert all(lacks(reading, ["wolf"]) and shows(reading, ["cactus"]) for reading in halves(server, studio, erased))
    assert torch.equal(*server.latents(studio, erased, in_other_order))


@pytest.mark.parametrize("batching", ["in turn", "by tile"])
def test_the_masks_of_tiles_lie_where_the_base_draws_the_target(server, loras, studio, batching):
    model = studio.add("ProbeTwoTiles", model=studio.model, batching=batching)
    inputs = {"model": model, "latent_image": studio.canvas(1, 256, 128), "steps": 12}
    readings = halves(server, studio, studio.sample(studio.encode(PROMPT), **inputs))
    ((mask,),) = server.values(
        studio, studio.sample(studio.encode(PROMPT), loras=studio.loras(loras.name), **inputs)(1)
    )
    for reading, half in zip(readings, mask.chunk(2, 1), strict=True):
        ((left, top, right, bottom),) = [one.box for one in reading.sightings if one.name == "wolf"]
        assert half[top:bottom, left:right].mean() > max(0.5, 1.5 * half.mean())


@pytest.mark.full
def test_every_stock_sampler_and_scheduler_erases(server, loras):
    choices = server.client.request("GET", "object_info/KSampler").json()["KSampler"]["input"]["required"]
    drawn, leaks = [], []
    for key, name in [(field, name) for field in ("sampler_name", "scheduler") for name in choices[field][0]]:
        studio = Studio()
        samplers = [
            ksampler(latent_image=studio.canvas(), **{key: name})(studio, model, studio.encode(PROMPT))
            for model in (studio.model, erasing(studio, loras))
        ]
        base, erased = server.latents(studio, *samplers)
        assert not torch.allclose(base, erased, atol=0.01), name
        (before,), (after,) = server.readings(studio, *samplers)
        if shows(before, ["wolf"]):
            drawn.append(name)
            if not lacks(after, ["wolf"]):
                leaks.append(name)
        assert not shows(after, ["wolf"]), name
    assert len(drawn) > 20  # with the others, the sandbox draws no clear wolf in so few steps
    assert len(leaks) <= len(drawn) // 10, leaks


def other_lora(studio, model, loras):
    return studio.add(
        "LoraLoaderModelOnly", model=model, lora_name=os.path.normpath(loras.file("fire truck")), strength_model=0.3
    )


def cache(kind, threshold):
    return lambda studio, model, _: studio.add(
        kind, model=model, reuse_threshold=threshold, start_percent=0.15, end_percent=0.95, verbose=False
    )


PATCHES = {
    "GGUF-style layers": lambda studio, model, _: studio.add("ProbeLoad", form="gguf"),
    "an unknown argument": lambda studio, model, _: studio.add("ProbeFutureArgument", model=model),
    "an EasyCache that never skips": cache("EasyCache", 0.0),
    "torch.compile": lambda studio, model, _: studio.add("ProbeCompile", model=model),
}


@pytest.mark.parametrize(
    "patch", [name if "compile" not in name else pytest.param(name, marks=pytest.mark.full) for name in PATCHES]
)
def test_a_patch_that_changes_no_result_leaves_mosaics_as_it_is(server, loras, studio, patch):
    models = (erasing(studio, loras), erasing(studio, loras, PATCHES[patch](studio, studio.model, loras)))
    plain, patched = server.latents(
        studio, *(studio.sample(studio.encode(PROMPT), model=model, steps=4) for model in models)
    )
    assert (plain - patched).abs().max() < 0.02


def test_a_partly_loaded_model_with_another_lora_gives_the_same_image(server, loras, studio):
    whole, half = (
        other_lora(studio, studio.add("ProbeLoad", form=form), loras) for form in ("fp32", "fp32, a second copy")
    )
    models = (erasing(studio, loras, whole), erasing(studio, loras, studio.add("ProbeOffload", model=half)))
    first, second = server.latents(
        studio, *(studio.sample(studio.encode(PROMPT), model=model, steps=4) for model in models)
    )
    assert (first - second).abs().max() < 1e-3


def loaded(form):
    def base_and_erasing(studio, loras):
        model = studio.add("ProbeLoad", form=form)
        return model, erasing(studio, loras, model)

    return base_and_erasing


def cached(kind, threshold):
    """The base goes without the cache, whose skipped steps ruin the sandbox's pixel art."""
    return lambda studio, loras: (studio.model, cache(kind, threshold)(studio, erasing(studio, loras), loras))


@pytest.mark.parametrize(
    "build",
    [*map(loaded, ("bf16", "fp8", "scaled fp8", "schnell")), cached("EasyCache", 0.3), cached("LazyCache", 0.2)],
    ids=["bf16", "fp8", "scaled fp8", "schnell", "EasyCache after", "LazyCache"],
)
@pytest.mark.full
def test_quantised_models_and_step_caches_erase_the_wolf_and_keep_the_cactus(server, loras, studio, build):
    models = build(studio, loras)
    before, after = server.readings(studio, *(ksampler(steps=20)(studio, one, studio.encode(PROMPT)) for one in models))
    drawn = [erased for plain, erased in zip(before, after, strict=True) if shows(plain, ["wolf", "cactus"])]
    assert len(drawn) >= 2
    assert all(lacks(reading, ["wolf"]) and shows(reading, ["cactus"]) for reading in drawn)


def referenced(method, kind="EmptySD3LatentImage"):
    def build(studio):
        prompt = studio.add(
            "ReferenceLatent",
            conditioning=studio.encode(PROMPT),
            latent=studio.add(kind, width=64, height=64, batch_size=1),
        )
        return studio.add("FluxKontextMultiReferenceLatentMethod", conditioning=prompt, reference_latents_method=method)

    return build


def masked(studio):
    redux = studio.add("ProbeRedux")
    return studio.add(
        "StyleModelApply",
        conditioning=studio.encode(PROMPT),
        style_model=redux,
        clip_vision_output=redux(1),
        strength=0.5,
        strength_type="attn_bias",
    )


@pytest.mark.parametrize(
    ("family", "prompt"),
    [
        ("Chroma", None),
        ("Flux2", None),
        (None, referenced("offset")),
        ("Flux2", referenced("index_timestep_zero", "EmptyFlux2LatentImage")),
        (None, masked),
    ],
    ids=["Chroma", "FLUX.2", "Kontext", "FLUX.2 with a reference at time zero", "an attention mask"],
)
def test_a_branch_is_the_stock_loaders_lora_and_the_blend_takes_from_it_or_the_base(server, fresh, family, prompt):
    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"diffusion_model.double_blocks.1.{layer}.lora_{half}.weight": 0.2 * torch.randn(shape, generator=generator)
        for layer in ("txt_attn.qkv", "img_attn.qkv")
        for half, shape in (("A", (4, 128)), ("B", (384, 4)))
    }
    save_file(tensors, server.folder("loras", fresh) / "theirs.safetensors")

    def first_step(wire):
        studio = Studio()
        model = studio.add("ProbeRelative", family=family) if family else studio.model
        positive = prompt(studio) if prompt else studio.encode(PROMPT)
        canvas = studio.canvas(1 if prompt else 2)  # the host cannot batch references at time zero
        return server.steps(studio, positive, steps=1, latent_image=canvas, **wire(studio, model))[0]["cond_denoised"]

    name = os.path.join(fresh, "theirs.safetensors")
    base = first_step(lambda studio, model: {"model": model})
    stock = first_step(
        lambda studio, model: {
            "model": studio.add("LoraLoaderModelOnly", model=model, lora_name=name, strength_model=1.0)
        }
    )
    ours = first_step(lambda studio, model: {"model": model, "loras": studio.loras(fresh)})
    from_base, from_branch = ((ours - one).abs().amax(1) < 1e-4 for one in (base, stock))
    assert (from_base | from_branch).all()
    assert 0.1 < (from_branch & ~from_base).float().mean() < 0.7


def test_img2img_at_low_denoise_runs_its_branches_and_two_runs_equal_fresh_ones(server, loras, studio):
    model, start = erasing(studio, loras), studio.sample(studio.encode(PROMPT), steps=8)
    inputs = {"latent_image": start, "denoise": 0.2, "steps": 8}
    other = studio.sample(studio.encode("a fire truck"), model=model, latent_image=studio.canvas(1, 136, 72), steps=4)
    server.latents(studio, other)
    fresh = studio.sample(studio.encode(PROMPT), loras=studio.loras(loras.name), **inputs)
    reused, new, plain, report = server.values(
        studio,
        studio.sample(studio.encode(PROMPT), model=model, **inputs),
        fresh,
        studio.sample(studio.encode(PROMPT), **inputs),
        fresh(2),
    )
    assert torch.equal(reused["samples"], new["samples"])
    assert not torch.equal(new["samples"], plain["samples"])
    assert json.loads(report)["erased"] == ["wolf"]


def test_a_cache_that_skips_steps_never_serves_one_branch_as_another(server, loras):
    """Skipping ruins the sandbox's pixel art with or without Mosaic, so the masks are the evidence."""
    studio = Studio()
    model = cache("EasyCache", 0.3)(studio, studio.model, loras)
    sampler = studio.sample(studio.encode(PROMPT), model=model, loras=studio.loras(loras.name), mode="exact", steps=20)
    (trace,) = server.values(studio, studio.add("ProbeMaskSizes", trace=sampler(3)))
    assert re.findall(r"EasyCache - skipped (\d+)/20", (server.home / "comfyui.log").read_text())[-1] != "0"
    assert len(trace) == 16
    assert min(trace) > 0  # a branch that was handed the base's residual would own nothing
