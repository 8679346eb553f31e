"""`erasure curate`: CoME-Bench's pipeline (Mosaic, appendix C), for the user's own concepts."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb
from pathlib import Path
from random import Random

from ...reporting.errors import ErasureError
from ...storage.digests import text_digest
from ...storage.disk import write_whole, writing_to
from ..batch.manifest import opened
from ..batch.plan import Plan
from ..batch.run import Backend, complete
from ..batch.workflow import Workflow
from .stage import Stage, cells
from .suites import JOIN, seeds
from .writer import Writer

MAX_COMBINATIONS = 20_000
_ATTEMPTS = 4
"""For each scene that is still wanted."""
_AUDIT = "audit"

Scenes = dict[str, list[tuple[str, list[str]]]]
"""For each combination: prompts, each with its other nouns."""


def _essence(prompt: str) -> str:
    return re.sub(r"\W+|\b(an?|the)\b", "", prompt.casefold())


@dataclass
class Curator:
    workflow: Workflow
    names: Sequence[str]
    sizes: Sequence[int]
    llm: str
    judge: str
    references: str
    hints: Sequence[str]
    quota: int
    seeds: int
    rounds: int

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self.llm)

    def _combinations(self) -> list[str]:
        if not 0 < sum(comb(len(self.names), size) for size in self.sizes) <= MAX_COMBINATIONS:
            raise ErasureError(f"The concepts and --sizes must give 1 to {MAX_COMBINATIONS:,} combinations.")
        if name := next((name for name in self.names if JOIN in name), None):
            raise ErasureError(f"CoME-Bench's format cannot hold the name {name!r}, since it joins names by {JOIN!r}.")
        return [JOIN.join(names) for size in self.sizes for names in combinations(self.names, size)]

    def _candidates(self, key: str, wanted: int, number: int, work: Path) -> list[tuple[str, list[str]]]:
        """Saved, so that a rerun draws the same ones. Nouns come before drawing, which is the costly step."""
        path = work / "scenes" / f"{number}-{text_digest([key, self.llm, str(wanted), *self.hints])}.json"
        if not path.exists():
            names = key.split(JOIN)
            prompts = self._writer.scenes(names, wanted * _ATTEMPTS, self.hints, Random(f"{key} {number}"))
            with writing_to(path.parent):
                write_whole(path, json.dumps([*zip(prompts, self._writer.nouns(prompts, names), strict=True)]).encode())
        return [(prompt, nouns) for prompt, nouns in json.loads(path.read_bytes()) if nouns]

    def _verified(self, stage: Stage, scenes: Scenes, folder: Path, backend: Backend) -> set[str]:
        """The prompts that show every target at every seed."""
        shots = [
            (key, prompt, seed) for key in scenes for prompt, _ in scenes[key] for seed in seeds(prompt, self.seeds)
        ]
        if not shots:
            return set()
        rows = (cells(prompt, seed, targets=key.split(JOIN)) for key, prompt, seed in shots)
        with opened(folder, Plan(stage, [*enumerate(rows, 1)])) as manifest:
            complete(manifest, backend, folder.name)
            audits = (manifest.entry(job)["reports"][_AUDIT]["images"][0] for job in manifest.plan.jobs)
            drawn = [all(line["verdict"] == "present" for line in audit["targets"]) for audit in audits]
        failed = {prompt for (_, prompt, _), whole in zip(shots, drawn, strict=True) if not whole}
        return {prompt for _, prompt, _ in shots} - failed

    def run(self, out: Path, backend: Backend) -> None:
        kept: Scenes = {key: [] for key in self._combinations()}
        stage, work = Stage(self.workflow), out.with_name(f"{out.stem}-work")
        stage.audit(_AUDIT, stage.judge(self.judge, self.references), stage.picture(stage.sample()))
        if out.exists() and not work.exists():
            raise ErasureError(f"{out} is there already, and is not from an earlier run. Choose another --out.")
        seen: set[str] = set()
        for number in range(1, self.rounds + 1):
            fresh: Scenes = {key: [] for key, own in kept.items() if len(own) < self.quota}
            for key, own in fresh.items():
                for prompt, nouns in self._candidates(key, self.quota - len(kept[key]), number, work):
                    own += [(prompt, nouns)] * (_essence(prompt) not in seen)  # noqa: PLW2901
                    seen.add(_essence(prompt))
            verified = self._verified(stage, fresh, work / f"round-{number}", backend)
            for key, own in fresh.items():
                kept[key] = [*kept[key], *(scene for scene in own if scene[0] in verified)][: self.quota]
        entries = {
            key: [{"prompt": prompt, "nouns": nouns, "index": index} for index, (prompt, nouns) in enumerate(own)]
            for key, own in kept.items()
        }
        with writing_to(out.parent):
            write_whole(out, json.dumps(entries, indent=1, ensure_ascii=False).encode())
        print(f"{sum(map(len, kept.values()))} prompts for {len(kept)} combinations are in {out}")
        if short := [f"{key} has {len(own)}" for key, own in kept.items() if len(own) < self.quota]:
            raise ErasureError(f"The quota of {self.quota} is not met: {'; '.join(short[:5])}. Raise --rounds.")
