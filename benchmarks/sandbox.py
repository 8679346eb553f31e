"""How well the sandbox draws what it is asked for, on prompts and seeds that it was not trained on."""

import argparse
from collections.abc import Callable, Sequence
from random import Random

from erasure.cli.client import Client
from erasure.cli.launch import fetch_llm
from erasure.cli.sandbox_graph import SandboxGraph, read_picture
from erasure.sandbox.captions import with_article
from erasure.sandbox.judge import Detection
from erasure.sandbox.models import SANDBOXES, Z_IMAGE_SANDBOX
from erasure.sandbox.trials import shows, trial
from erasure.sandbox.vocabulary import CONCEPTS, PLAIN, STYLES, THINGS

from .bench import heading, rate, row, server

Case = tuple[str, Callable[[Detection], bool]]
"""A prompt, and whether a picture shows what it asks for."""


def things(count: int, rng: Random) -> Case:
    asked = trial(rng.sample(CONCEPTS, count), (), rng)
    return asked.prompt, lambda detection: shows(detection, asked.targets)


def unnamed(field: str, rng: Random) -> Case:
    name = rng.choice(CONCEPTS)
    phrase = rng.choice(getattr(THINGS[name], field))
    return trial([phrase], (), rng).prompt, lambda detection: shows(detection, [name])


def twice(rng: Random) -> Case:
    name = rng.choice(CONCEPTS)
    return f"today we found two {THINGS[name].plural}", lambda detection: detection.things.count(name) >= 2


def close_up(rng: Random) -> Case:
    name = rng.choice(CONCEPTS)
    prompt = f"a close-up of {with_article(name)} that we found today"
    return prompt, lambda detection: shows(detection, [name]) and detection.sightings[0].box == (0, 0, 128, 128)


def styled(rng: Random) -> Case:
    asked, style = trial(rng.sample(CONCEPTS, 1), (), rng), rng.choice([name for name in STYLES if name != PLAIN])
    return f"{asked.prompt}, in {style} style", lambda detection: shows(detection, [*asked.targets, style])


def measure(client: Client, sandbox: str, label: str, cases: Sequence[Case], rng: Random, width: int = 128) -> None:
    graph = SandboxGraph(sandbox)
    canvas = graph.canvas(width=width)
    samplers = [graph.sample(graph.encode(text), seed=rng.getrandbits(32), latent_image=canvas) for text, _ in cases]
    pictures = [graph.picture(sampler) for sampler in samplers]
    result = client.run(graph)
    detections = [read_picture(result.images(picture)[0]) for picture in pictures]
    drawn = sum(is_right(detection) for (_, is_right), detection in zip(cases, detections, strict=True))
    row(label, len(cases), rate(drawn, len(cases)), sum(detection.ruined for detection in detections))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="pictures of three concepts; other rows get a sixth")
    parser.add_argument("--sandbox", choices=SANDBOXES, default=SANDBOXES[0])
    arguments = parser.parse_args()
    count, sandbox, rng = arguments.count, arguments.sandbox, Random(2027)
    few = range(count // 6)
    with server() as (client, home):
        if sandbox == Z_IMAGE_SANDBOX:
            fetch_llm(home)
        heading("Asked for", "Pictures", "All drawn", "Ruined")
        measure(client, sandbox, "three concepts", [things(3, rng) for _ in range(count)], rng)
        measure(client, sandbox, "three concepts at 192 x 128", [things(3, rng) for _ in few], rng, 192)
        measure(client, sandbox, "one concept by an alias", [unnamed("aliases", rng) for _ in few], rng)
        measure(client, sandbox, "one concept by a description", [unnamed("descriptions", rng) for _ in few], rng)
        measure(client, sandbox, "two of one concept", [twice(rng) for _ in few], rng)
        measure(client, sandbox, "a close-up that fills the frame", [close_up(rng) for _ in few], rng)
        measure(client, sandbox, "one concept in a style", [styled(rng) for _ in few], rng)


if __name__ == "__main__":
    main()
