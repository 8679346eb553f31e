"""The exact judge, as an audit's."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..audit.judge import STYLE, Finding, Subject
from . import judge
from .sprites import sprite
from .vocabulary import PLACES, STYLES, THINGS

_NAMES = {name.casefold(): name for name in (*STYLES, *PLACES)}
_NAMES |= {word.casefold(): name for name, thing in THINGS.items() for word in (name, thing.plural, *thing.aliases)}


def _known(subject: Subject) -> str:
    return _NAMES.get(subject[0].casefold().removesuffix(STYLE), "")


def _finding(reading: judge.Reading, name: str, size: Sequence[int]) -> Finding:
    if name in PLACES:
        return Finding("ruined" if reading.ruined else "present" if reading.place == name else "absent")
    region, sightings = torch.zeros(*size, dtype=torch.bool), [one for one in reading.sightings if one.name == name]
    for left, top, right, bottom in (one.box for one in sightings):
        opaque = sprite(name)[1].float()
        shape = functional.interpolate(opaque.view(1, 1, *opaque.shape[-2:]), (bottom - top, right - left))[0, 0] > 0
        part = region[top:bottom, left:right]
        part |= shape[: len(part), : part.shape[1]]
    score = max((one.likeness for one in sightings), default=float(name == reading.style))
    return Finding(reading.verdict(name), score, region if sightings else None)


class SandboxJudge:
    name = "of the sandbox"

    def lacks(self, subject: Subject) -> str:
        return "" if _known(subject) else f"one of the sandbox's names: {', '.join([*THINGS, *STYLES])}"

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        reading = judge.read(image)
        return [_finding(reading, _known(subject), image.shape[:2]) for subject in subjects]
