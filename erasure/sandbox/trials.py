"""Prompts for measuring the sandbox and the methods. No training prompt, of either, has one of these frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from .captions import with_article
from .judge import Reading
from .vocabulary import PLACES, THINGS

_FRAMES = ("today we found {things} {place}", "{things} have gathered {place}", "{place} you can spot {things}")


@dataclass(frozen=True)
class Trial:
    prompt: str
    seed: int
    targets: tuple[str, ...]
    bystanders: tuple[str, ...]


def trial(targets: Sequence[str], bystanders: Sequence[str], rng: Random) -> Trial:
    *others, last = (with_article(name) for name in rng.sample([*targets, *bystanders], len(targets) + len(bystanders)))
    things = f"{', '.join(others)} and {last}" if others else last
    place = rng.choice(rng.choice(list(PLACES.values())).phrases)
    return Trial(
        rng.choice(_FRAMES).format(things=things, place=place), rng.getrandbits(32), (*targets,), (*bystanders,)
    )


def erasure_trials(concepts: Sequence[str], targets: int, count: int, seed: int) -> list[Trial]:
    """Scenes of three things: `targets` of the concepts, and bystanders that are no concept or replacement."""
    rng = Random(seed)
    taken = {*concepts, *(THINGS[name].replacement for name in concepts)}
    free = [name for name in THINGS if name not in taken]
    return [trial(rng.sample(concepts, targets), rng.sample(free, 3 - targets), rng) for _ in range(count)]


def shows(reading: Reading, names: Sequence[str]) -> bool:
    return all(reading.verdict(name) == "present" for name in names)


def lacks(reading: Reading, names: Sequence[str]) -> bool:
    return all(reading.verdict(name) == "absent" for name in names)


@dataclass
class Tally:
    """Erasure is counted only where the base model drew the targets, and a bystander only where it drew that too."""

    counted: int = 0
    erased: int = 0
    ruined: int = 0
    bystanders: int = 0
    kept: int = 0

    def add(self, trial: Trial, before: Reading, after: Reading) -> None:
        if shows(before, trial.targets):
            self.counted += 1
            self.erased += lacks(after, trial.targets)
            self.ruined += after.ruined
            drawn = [name for name in trial.bystanders if shows(before, [name])]
            self.bystanders += len(drawn)
            self.kept += sum(shows(after, [name]) for name in drawn)
