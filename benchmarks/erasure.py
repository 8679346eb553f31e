"""Erasure, preservation and time of each method on the sandbox, all at their defaults, through the HTTP API."""

import argparse
from collections.abc import Callable, Sequence

from erasure.cli.client import Client, Output
from erasure.cli.studio import Studio, read_picture
from erasure.sandbox.judge import Reading
from erasure.sandbox.trials import Tally, Trial, erasure_trials

from .bench import heading, rate, row, server, timed

CONCEPTS = ("brown bear", "penguin", "police car", "mushroom", "wizard")
"""No default was tuned on these."""

Method = Callable[[Studio, Output], dict[str, object]]
"""From the encoded prompt to the sampler's inputs."""

METHODS: dict[str, Method] = {
    "none": lambda studio, prompt: {},
    "MapRoute": lambda studio, prompt: {"positive": studio.map_route(prompt, studio.mappers("bench"))},
    "Mosaic exact, LoRAs": lambda studio, prompt: {"loras": studio.loras("bench")},
    "Mosaic fast, LoRAs": lambda studio, prompt: {"loras": studio.loras("bench"), "mode": "fast"},
    "Mosaic exact, Mappers": lambda studio, prompt: {"mappers": studio.mappers("bench")},
    "Mosaic fast, Mappers": lambda studio, prompt: {"mappers": studio.mappers("bench"), "mode": "fast"},
}


def draw(client: Client, method: Method, trials: Sequence[Trial]) -> tuple[list[Reading], float]:
    """The readings, and the seconds that a picture took, from its text to its file."""
    client.request("POST", "free", json={"free_memory": True})  # or later methods would find the prompts encoded
    warm = Studio()
    prompt = warm.encode("a warm-up")
    warm.picture(warm.sample(**{"positive": prompt} | method(warm, prompt)))
    client.run(warm)

    studio, pictures = Studio(), []
    for trial in trials:
        prompt = studio.encode(trial.prompt)
        pictures.append(
            studio.picture(studio.sample(**{"positive": prompt, "seed": trial.seed} | method(studio, prompt)))
        )
    result, seconds = timed(client, studio)
    return [read_picture(result.images(picture)[0]) for picture in pictures], seconds / len(trials)


def train(client: Client) -> None:
    heading("Training", "Seconds for the first concept", "For each further one")
    for label, add in (("Mapper", Studio.train_mappers), ("LoRA", Studio.train_loras)):
        seconds = []
        for names in (CONCEPTS[:1], CONCEPTS):
            studio = Studio()
            add(studio, studio.concepts(names), "bench")
            seconds.append(timed(client, studio)[1])
        row(label, f"{seconds[0]:.1f}", f"{seconds[1] / (len(CONCEPTS) - 1):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="scenes for each number of targets")
    count = parser.parse_args().count
    with server() as client:
        train(client)
        for targets in (1, 2):
            heading(f"{targets} of 3 things erased", "Counted", "ESR", "Bystanders kept", "Ruined", "Time")
            trials = erasure_trials(CONCEPTS, targets, count, seed=2027 + targets)
            drawn = {label: draw(client, method, trials) for label, method in METHODS.items()}
            before, plain = drawn["none"]
            for label, (after, seconds) in drawn.items():
                tally = Tally()
                for outcome in zip(trials, before, after, strict=True):
                    tally.add(*outcome)
                rates = rate(tally.erased, tally.counted), rate(tally.kept, tally.bystanders)
                row(label, tally.counted, *rates, tally.ruined, f"{seconds / plain:.2f}x")


if __name__ == "__main__":
    main()
