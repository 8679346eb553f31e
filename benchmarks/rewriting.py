"""MapRoute against the same prompts rewritten by hand, with two targets and a bystander, on both sandboxes."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from erasure.cli.client import Client
from erasure.cli.graph import Output
from erasure.cli.launch import fetch_llm
from erasure.cli.sandbox_graph import SandboxGraph, read_picture
from erasure.sandbox.judge import Detection
from erasure.sandbox.models import SANDBOXES
from erasure.sandbox.trials import Tally, Trial, erasure_trials, rewritten_by_hand, shows
from erasure.sandbox.vocabulary import THINGS

from .bench import heading, rate, row, server

CONCEPTS = ("wolf", "Captain Nova", "duck", "school bus", "mushroom")
"""No default of MapRoute's was tuned on these."""
_IMAGES_PER_PROMPT = 4


def draw(client: Client, sandbox: str, trials: Sequence[Trial], folder: str | None = None) -> list[Detection]:
    """Draw each trial several times, through the Mappers in `folder` if one is given."""
    graph = SandboxGraph(sandbox)
    pictures: list[Output] = []
    for trial in trials:
        prompt = graph.encode(trial.prompt)
        if folder:
            prompt = graph.map_route(prompt, graph.mappers(folder))
        sampler = graph.sample(prompt, seed=trial.seed, latent_image=graph.canvas(_IMAGES_PER_PROMPT), steps=12)
        pictures.append(graph.picture(sampler))
    result = client.run(graph)
    return [read_picture(image) for picture in pictures for image in result.images(picture)]


def report(label: str, trials: Sequence[Trial], before: Sequence[Detection], after: Sequence[Detection]) -> None:
    count, replacements = Tally(), 0
    for trial, plain, erased in zip(trials, before, after, strict=True):
        count.add(trial, plain, erased)
        if shows(plain, trial.targets) and not erased.ruined:
            wanted = Counter(THINGS[name].replacement for name in trial.targets)
            replacements += (wanted & Counter(erased.things)).total()
    rates = (count.erased, count.counted), (count.kept, count.bystanders), (replacements, 2 * count.counted)
    row(label, count.counted, *(rate(hits, total, 3) for hits, total in rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=100)
    trials = erasure_trials(CONCEPTS, 2, parser.parse_args().prompts, seed=2051)
    by_hand = [replace(trial, prompt=rewritten_by_hand(trial)) for trial in trials]
    by_image = [trial for trial in trials for _ in range(_IMAGES_PER_PROMPT)]
    with server() as (client, home):
        fetch_llm(home)
        heading("", "Images", "Both targets gone", "Bystander kept", "Replacements drawn")
        for sandbox in SANDBOXES:
            training = SandboxGraph(sandbox)
            training.train_mappers(training.concepts(CONCEPTS), sandbox)
            client.run(training)
            before = draw(client, sandbox, trials)
            report(f"{sandbox}, rewritten by hand", by_image, before, draw(client, sandbox, by_hand))
            report(f"{sandbox}, MapRoute", by_image, before, draw(client, sandbox, trials, sandbox))


if __name__ == "__main__":
    main()
