"""`erasure bench`: train, draw each case with every method, judge, and report."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...audit.measures import Estimate
from ...concepts.concept import Concept
from ..batch.manifest import Manifest, opened
from ..batch.plan import Plan
from ..batch.run import Backend, complete
from ..batch.workflow import Workflow
from .methods import NONE, Method, Shelf
from .report import PAGE, Results, measured, write_report
from .scores import SCORES, Scores, Shot
from .stage import Stage, cells
from .suites import COME, Case

ALL = "all"
_CHAIN = 50
"""The host checks a chain of nodes by recursion, so concepts are trained this many at a time."""


@dataclass(frozen=True)
class Bench:
    workflow: Workflow
    concepts: Sequence[Concept]
    suite: str
    methods: Mapping[str, Method]
    judge: str
    folder: str
    """Where its files are trained to, inside the server's models/mappers and models/loras."""
    references: str = ""
    clip: str = ""

    def shelf(self) -> Shelf:
        """All methods share one graph, so that the plain image is drawn once."""
        shelf = Shelf(stage := Stage(self.workflow), self.folder, self.suite == COME)
        judge, clip = stage.judge(self.judge, self.references), self.clip and stage.judge(f"model:{self.clip}")
        before = stage.picture(stage.sample())
        for name, method in {NONE: None, **self.methods}.items():
            after, trace = before, {}
            if method:
                inputs = method(shelf)
                mosaic = inputs.keys() & {"loras", "mappers"}
                latent = stage.sample("ErasureMosaicSampler" if mosaic else "KSampler", f"sampler of {name}", **inputs)
                after, trace = stage.picture(latent), {"trace": latent(3)} if mosaic else {}
            stage.audit(f"audit of {name}", judge, after, before=before, **trace)
            if clip:
                stage.audit(f"clip of {name}", clip, after)
        return shelf

    def train(self, shelf: Shelf, backend: Backend) -> None:
        for training in shelf.used:
            print(f"Training {training.kind} in {self.folder}/{training.name}, unless they are there.", flush=True)
            for start in range(0, len(self.concepts), _CHAIN):
                stage = Stage(self.workflow)
                training.add(stage, stage.concepts(self.concepts[start : start + _CHAIN]), self.folder)
                backend.everywhere(stage)

    def shots(self, cases: Sequence[Case], manifest: Manifest) -> dict[str, list[Shot]]:
        found = defaultdict(list)
        for case, job in zip(cases, manifest.plan.jobs, strict=True):
            entry = manifest.entry(job)
            paths = [manifest.folder / file for file in entry["files"]]
            for name, path in zip((NONE, *self.methods), paths, strict=True):
                audit, clip = (entry["reports"].get(f"{kind} of {name}") for kind in ("audit", "clip"))
                found[name].append(Shot(case, paths[0], path, audit["images"][0], clip and clip["images"][0]))
        return found


def _print(results: Results) -> None:
    """As Markdown."""
    for group, methods in results.items():
        if names := measured(methods):
            print(f"\n| {group} | Images | {' | '.join(names)} |\n{'|---' * (len(names) + 2)}|")
            for method, scores in methods.items():
                print(f"| {method} | {scores[names[0]].n} | {' | '.join(scores[name].text() for name in names)} |")


def run_bench(
    bench: Bench, cases: Sequence[Case], out: Path, backend: Backend,
    fid: Callable[[Sequence[Path]], Estimate] | None = None,
) -> Results:  # fmt: skip
    shelf = bench.shelf()
    rows = (cells(one.prompt, one.seed, erased=one.erased, targets=one.targets, keep=one.keep) for one in cases)
    with opened(out, Plan(shelf.stage, [*enumerate(rows, 1)])) as manifest:
        if manifest.missing():
            bench.train(shelf, backend)
        complete(manifest, backend)
        shots = bench.shots(cases, manifest)

        def scores(own: Sequence[Shot], group: str | None) -> Scores:
            own = [shot for shot in own if group in (None, shot.case.group)]
            return SCORES[bench.suite](own) | ({"FID": fid([shot.after for shot in own])} if fid else {})

        groups: list[str | None] = [*dict.fromkeys(case.group for case in cases)]
        groups += [None] * (len(groups) > 1)
        results = {group or ALL: {name: scores(own, group) for name, own in shots.items()} for group in groups}
        write_report(out, {"Suite": bench.suite, "Judge": bench.judge, "Cases": str(len(cases))}, results, shots)
    _print(results)
    print(f"\nThe report is {out / PAGE}")
    return results
