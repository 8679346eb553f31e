"""Every method on the sandbox: `erasure bench` on scenes of frames, concepts and seeds that nothing was tuned on."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from safetensors.torch import load_file, save_file

from erasure.cli.batch.servers import Servers
from erasure.cli.batch.workflow import Workflow
from erasure.cli.bench import suites
from erasure.cli.bench.come_files import JOIN
from erasure.cli.bench.methods import LORAS, METHODS, Loaders, Method, Training, merged, picked
from erasure.cli.bench.run import Bench, run_bench
from erasure.cli.sandbox_graph import SandboxGraph
from erasure.concepts.table import read_concepts
from erasure.sandbox.captions import with_article
from erasure.sandbox.trials import Trial, erasure_trials
from erasure.sandbox.vocabulary import THINGS

from .bench import server

SUITES = Path(__file__).with_name("suites")
CONCEPTS = read_concepts(SUITES / "sandbox.csv")
NAMES = [concept.name for concept in CONCEPTS]
SHORTER = (33, 65)
_FOLDER = "bench"
_IDLE = "robot"


def described(one: Trial) -> Trial:
    name = one.targets[0]
    return replace(one, prompt=one.prompt.replace(with_article(name), with_article(THINGS[name].descriptions[0])))


def close_ups() -> list[Trial]:
    endings = ("that we met", "that we found today", "you can spot")
    return [Trial(f"a close-up of {with_article(name)} {end}", 0, (name,), ()) for name in NAMES for end in endings]


def with_idle(loaders: Loaders) -> dict[str, object]:
    """The targets' LoRAs, and one without routing data for a thing that is in no prompt."""
    idle = loaders.graph.loras("bare/", loras=loaders.load(LORAS, only_the_cases=True))
    return {"loras": idle, "mode": "exact"}


def written(path: Path, trials: Sequence[Trial]) -> Path:
    entries: dict[str, list[dict[str, object]]] = {}
    for one in trials:
        entries.setdefault(JOIN.join(one.targets), []).append({"prompt": one.prompt, "nouns": one.bystanders})
    path.write_text(json.dumps(entries))
    return path


def parts(count: int) -> dict[str, tuple[Sequence[Trial], dict[str, Method]]]:
    def named(names: str) -> dict[str, Method]:
        return {name: METHODS[name] for name in names.split()}

    def scenes(seed: int) -> list[Trial]:
        return [one for one in erasure_trials(NAMES, 2, 2 * count, seed) if _IDLE not in one.bystanders][:count]

    two = scenes(2041)
    shorter = {}
    for steps in SHORTER:
        training = Training("loras", f"steps-{steps}", {"steps": steps})
        shorter |= {f"exact, {steps} steps": picked(training), f"sum, {steps} steps": merged("sum", training)}
    paired = "maproute mosaic-exact mosaic-fast maproute+mosaic maproute+mosaic-fast"
    return {
        "two": (two, METHODS),
        "idle": (scenes(2042)[: count * 3 // 4], named("mosaic-picked") | {"with an idle LoRA": with_idle}),
        "three": (
            erasure_trials(NAMES, 3, count // 2, 2043),
            named("mosaic-exact mosaic-fast sum paper-mosaic paper-sum"),
        ),
        "described": ([*map(described, Random(0).sample(two, count // 2))], named(f"{paired} mosaic-picked")),
        "close-up": (close_ups(), named("maproute mosaic-exact mosaic-fast")),
        "cost": (two, shorter),
        "objects": ((), named("maproute")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts(2))} (default: all)")
    parser.add_argument("--count", type=int, default=80, help="prompts in the largest table")
    parser.add_argument("--out", type=Path, default=Path("output/erasure"), help="a rerun resumes there")
    arguments = parser.parse_args()
    workflow, every, out = Workflow.read(SUITES / "sandbox.json"), parts(arguments.count), arguments.out
    with server(out / "comfyui") as (client, home):
        for part in arguments.parts or every:
            trials, methods = every[part]
            if with_idle in methods.values():
                (graph := SandboxGraph()).train_loras(graph.concepts([_IDLE]), "idle")
                client.run(graph)
                (bare := home / "models" / "loras" / "bare").mkdir(exist_ok=True)
                save_file(load_file(next(bare.with_name("idle").glob("*.safetensors"))), bare / "idle.safetensors")
            suite, files = (suites.COME, [written(out / f"{part}.json", trials)]) if trials else (suites.OBJECTS, [])
            seeds = {"close-up": 2, "objects": arguments.count // 5}.get(part, 1)
            bench = Bench(workflow, CONCEPTS, suite, methods, "sandbox", _FOLDER)
            run_bench(bench, suites.cases(suite, files, CONCEPTS, (), seeds), out / part, Servers([client.url]))


if __name__ == "__main__":
    main()
