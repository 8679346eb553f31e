"""Prompts for measuring the sandbox and the methods. Neither was trained on a sentence of these forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from ..audit.counts import ErasureCount, VerdictPair
from .captions import with_article
from .judge import Detection
from .vocabulary import PLACES, THINGS

_FRAMES = ("today we found {things} {place}", "{things} have gathered {place}", "{place} you can spot {things}")


@dataclass(frozen=True)
class Trial:
    prompt: str
    seed: int
    targets: tuple[str, ...]
    bystanders: tuple[str, ...]


def trial(targets: Sequence[str], bystanders: Sequence[str], rng: Random) -> Trial:
    """Return a prompt that asks for those things in a random order and place, and a seed for it."""
    names = [*targets, *bystanders]
    *others, last = (with_article(name) for name in rng.sample(names, len(names)))
    things = f"{', '.join(others)} and {last}" if others else last
    place = rng.choice(rng.choice(list(PLACES.values())).phrases)
    prompt = rng.choice(_FRAMES).format(things=things, place=place)
    return Trial(prompt, rng.getrandbits(32), tuple(targets), tuple(bystanders))


def erasure_trials(concepts: Sequence[str], targets: int, count: int, seed: int) -> list[Trial]:
    """Return scenes of three things: `targets` of the concepts, and bystanders that are no concept or replacement."""
    rng = Random(seed)
    taken = {*concepts, *(THINGS[name].replacement for name in concepts)}
    free = [name for name in THINGS if name not in taken]
    return [trial(rng.sample(concepts, targets), rng.sample(free, 3 - targets), rng) for _ in range(count)]


def rewritten_by_hand(trial: Trial) -> str:
    """Return the trial's prompt with each target's replacement in its place, which is what MapRoute aims at."""
    prompt = trial.prompt
    for name in trial.targets:
        prompt = prompt.replace(with_article(name), with_article(THINGS[name].replacement))
    return prompt


def shows(detection: Detection, names: Sequence[str]) -> bool:
    return all(detection.verdict(name) == "present" for name in names)


def lacks(detection: Detection, names: Sequence[str]) -> bool:
    return all(detection.verdict(name) == "absent" for name in names)


class Tally(ErasureCount):
    """An erasure count that takes the exact judge's detections."""

    def add(self, trial: Trial, before: Detection, after: Detection) -> None:
        def verdicts(names: Sequence[str]) -> list[VerdictPair]:
            return [VerdictPair(before.verdict(name), after.verdict(name)) for name in names]

        self.add_image(verdicts(trial.targets), verdicts(trial.bystanders))
