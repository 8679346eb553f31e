"""Erasure and preservation of every method on the sandbox, at their defaults, through the HTTP API."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from erasure.cli.client import Client, Output
from erasure.cli.studio import Studio, read_picture
from erasure.concepts.concept import Concept
from erasure.files import file_name
from erasure.mosaic.recipes import AsPublished
from erasure.sandbox.captions import with_article
from erasure.sandbox.judge import Reading
from erasure.sandbox.scenes import DOT, close_up
from erasure.sandbox.sprites import sprite
from erasure.sandbox.trials import Tally, Trial, erasure_trials, shows, trial
from erasure.sandbox.vocabulary import THINGS

from .bench import heading, rate, row, server, timed

CONCEPTS = ("brown bear", "penguin", "police car", "mushroom", "wizard")
"""No default was tuned on these."""

Method = Callable[[Studio, Output, Trial], dict[str, object]]
"""From the encoded prompt to the sampler's inputs."""


def picked(studio: Studio, names: Sequence[str], folder: str = "ours") -> Output:
    return studio.loras(*(f"{folder}/{file_name(Concept.typed(name, 'object'))}" for name in names))


def by_hand(folder: str, mode: str = "exact", **inputs: str) -> Method:
    """As the authors do it: just the targets' LoRAs, each with a branch."""
    return lambda studio, _, one: {
        "loras": picked(studio, one.targets, folder),
        "branches": "all",
        "mode": mode,
        **inputs,
    }


def merged(method: str, folder: str = "ours") -> Method:
    return lambda studio, _, one: {
        "model": studio.add(
            "ErasureMergeLoras",
            model=studio.model,
            loras=picked(studio, one.targets, folder),
            method=method,
            clip=studio.clip,
        )
    }


def library(mode: str = "exact", mapped: bool = False) -> Method:
    def method(studio: Studio, prompt: Output, _: Trial) -> dict[str, object]:
        positive = studio.map_route(prompt, studio.mappers("ours")) if mapped else prompt
        return {"positive": positive, "loras": studio.loras("ours"), "mode": mode}

    return method


def with_idle(studio: Studio, _: Output, one: Trial) -> dict[str, object]:
    idle = next(name for name in CONCEPTS if name not in one.targets)
    return {
        "loras": studio.add(
            "ErasureLoraLoader", name=f"bare/{idle}.safetensors", strength=1.0, loras=picked(studio, one.targets)
        )
    }


def guided(studio: Studio, _: Output, one: Trial) -> dict[str, object]:
    model = studio.add("NAGuidance", model=studio.model, nag_scale=5.0, nag_alpha=0.5, nag_tau=1.5)
    return {"model": model, "negative": studio.encode(", ".join(one.targets))}


def mapped(studio: Studio, prompt: Output, _: Trial) -> dict[str, object]:
    return {"positive": studio.map_route(prompt, studio.mappers("ours"))}


CORE: dict[str, Method] = {
    "MapRoute": mapped,
    "Mosaic exact, whole folder": library(),
    "Mosaic fast, whole folder": library("fast"),
    "MapRoute, then Mosaic exact": library(mapped=True),
}
RECIPES: dict[str, Method] = {
    "Mosaic exact, LoRAs picked by hand": by_hand("ours"),
    "LoRAs summed, as stacked stock loaders do": merged("sum"),
    "The paper's LoRAs, Mosaic exact": by_hand("paper"),
    "The paper's LoRAs, summed": merged("sum", "paper"),
}
OTHERS: dict[str, Method] = {
    "Mosaic exact, with an idle LoRA that has no routing data": with_idle,
    "Mosaic exact, Mappers only": lambda studio, *_: {"mappers": studio.mappers("ours")},
    "LoRAs averaged": merged("average"),
    "LoRAs fused by MACE": merged("mace"),
    "NAGuidance": guided,
}


def draw(client: Client, method: Method, trials: Sequence[Trial], images: int = 1) -> list[Reading]:
    studio, pictures = Studio(), []
    for one in trials:
        prompt = studio.encode(one.prompt)
        inputs = {"positive": prompt, "seed": one.seed, "latent_image": studio.canvas(images)}
        pictures.append(studio.picture(studio.sample(**inputs | method(studio, prompt, one))))
    result = client.run(studio)
    return [read_picture(image) for picture in pictures for image in result.images(picture)]


def compare(
    client: Client, title: str, trials: Sequence[Trial], methods: Mapping[str, Method], images: int = 2
) -> None:
    heading(title, "Counted", "ESR", "Bystanders kept", "Ruined")
    before = draw(client, lambda *_: {}, trials, images)
    for label, method in methods.items():
        tally = Tally()
        for outcome in zip(
            (one for one in trials for _ in range(images)), before, draw(client, method, trials, images), strict=True
        ):
            tally.add(*outcome)
        row(label, tally.counted, rate(tally.erased, tally.counted), rate(tally.kept, tally.bystanders), tally.ruined)


def train(client: Client, home: Path, parts: Sequence[str]) -> None:
    heading("Training five concepts", "Seconds, 0 if they were there already")
    jobs: dict[str, Callable[[Studio, Output], object]] = {
        "Mappers": lambda studio, concepts: studio.train_mappers(concepts, "ours"),
        "LoRAs": lambda studio, concepts: studio.train_loras(concepts, "ours"),
    }
    if {"two", "three"} & {*parts}:
        jobs["The paper's LoRAs"] = lambda studio, concepts: studio.train_loras(
            concepts, "paper", recipe="paper", steps=AsPublished.STEPS
        )
    for label, add in jobs.items():
        add(studio := Studio(), studio.concepts(CONCEPTS))
        row(label, f"{timed(client, studio)[1]:.0f}")
    (bare := home / "models" / "loras" / "bare").mkdir(exist_ok=True)
    for name in CONCEPTS:
        save_file(
            load_file(bare.with_name("ours") / file_name(Concept.typed(name, "object"))), bare / f"{name}.safetensors"
        )


def described(one: Trial) -> Trial:
    name = one.targets[0]
    return replace(one, prompt=one.prompt.replace(with_article(name), with_article(THINGS[name].descriptions[0])))


def maproutes_protocol(client: Client, count: int) -> None:
    """The paper's measures for objects, with each concept's alias as its synonym."""
    rng, others = Random(2031), [name for name in THINGS if name not in CONCEPTS]
    heading("MapRoute's protocol", "Images", "Base model", "MapRoute")
    for label, names, aliased in (
        ("ACC_e", CONCEPTS * 5, False),
        ("ACC_g", CONCEPTS * 5, True),
        ("ACC_s", others, False),
    ):
        trials = [
            replace(trial([THINGS[name].aliases[0] if aliased else name], (), rng), targets=(name,)) for name in names
        ]
        images = count * 8 // len(CONCEPTS * 5) // (2 if names is others else 1)
        asked = [one.targets for one in trials for _ in range(images)]
        columns = (draw(client, method, trials, images) for method in (lambda *_: {}, mapped))
        row(label, len(asked), *(rate(sum(map(shows, column, asked)), len(asked), 4) for column in columns))


def close_ups(client: Client, count: int) -> None:
    rng = Random(2032)
    trials = [
        Trial(f"a close-up of {with_article(name)} that we met", rng.getrandbits(32), (name,), ())
        for name in CONCEPTS * (count // 15)
    ]
    compare(client, "A target that fills the frame", trials, CORE)
    studio = Studio()
    masks = [
        studio.masks(studio.sample(studio.encode(one.prompt), seed=one.seed, loras=studio.loras("ours")))
        for one in trials
    ]
    result, covered = client.run(studio), []
    for one, node in zip(trials, masks, strict=True):
        owned = torch.from_numpy(np.array(result.images(node)[0].convert("L")))[::DOT, ::DOT] > 0
        covered.append(float(owned[close_up(sprite(one.targets[0])[1])].float().mean()))
    print(f"\nShare of the target in its mask at some step: mean {np.mean(covered):.2f}, least {min(covered):.2f}")


def against_cost(client: Client, trials: Sequence[Trial]) -> None:
    methods = {}
    for steps in (33, 65):
        studio = Studio()
        studio.train_loras(studio.concepts(CONCEPTS), f"steps-{steps}", steps=steps)
        client.run(studio)
        methods[f"{steps} steps, Mosaic exact"] = by_hand(f"steps-{steps}")
    compare(client, "Two targets, shorter training", trials, methods)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["two", "three", "described", "close-up", "protocol", "cost"]
    parser.add_argument("parts", nargs="*", default=every, help=f"any of {', '.join(every)}")
    parser.add_argument("--count", type=int, default=60, help="prompts in the largest table, with two images each")
    parser.add_argument("--home", type=Path, help="keep the trained files here, so that a later run skips training")
    arguments = parser.parse_args()
    count, parts = arguments.count, arguments.parts
    two = erasure_trials(CONCEPTS, 2, count, seed=2029)
    with server(arguments.home) as (client, home):
        train(client, home, parts)
        if "two" in parts:
            compare(client, "Two targets and a bystander", two, CORE | RECIPES | OTHERS)
        if "three" in parts:
            compare(
                client,
                "Three targets",
                erasure_trials(CONCEPTS, 3, count // 2, seed=2030),
                {"Mosaic fast, whole folder": library("fast")} | RECIPES,
            )
        if "described" in parts:
            methods = CORE | {
                "MapRoute, then Mosaic fast": library("fast", True),
                "Mosaic exact, LoRAs picked by hand": by_hand("ours"),
            }
            compare(client, "Two targets, one only described", [*map(described, two[: count // 2])], methods)
        if "close-up" in parts:
            close_ups(client, count)
        if "protocol" in parts:
            maproutes_protocol(client, count)
        if "cost" in parts:
            against_cost(client, two)


if __name__ == "__main__":
    main()
