"""The sandbox's exact judge, behind the interface that an audit asks."""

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


def _sandbox_name(subject: Subject) -> str:
    """Return the sandbox's own name for a subject, or nothing if it has no such thing, style or place."""
    return _NAMES.get(subject[0].casefold().removesuffix(STYLE), "")


def _outline(sightings: Sequence[judge.Sighting], size: Sequence[int]) -> Tensor:
    """Return the image pixels that the sighted sprites cover, [height, width]."""
    region = torch.zeros(*size, dtype=torch.bool)
    for sighting in sightings:
        left, top, right, bottom = sighting.box
        opaque = sprite(sighting.name)[1].float()
        shape = functional.interpolate(opaque.view(1, 1, *opaque.shape[-2:]), (bottom - top, right - left))[0, 0] > 0
        part = region[top:bottom, left:right]
        part |= shape[: len(part), : part.shape[1]]
    return region


def _finding(detection: judge.Detection, name: str, size: Sequence[int]) -> Finding:
    if name in PLACES:
        if detection.ruined:
            return Finding("ruined")
        return Finding("present" if detection.place == name else "absent")
    sightings = [sighting for sighting in detection.sightings if sighting.name == name]
    if not sightings:
        return Finding(detection.verdict(name), 1.0 if name == detection.style else 0.0)
    return Finding(detection.verdict(name), max(one.likeness for one in sightings), _outline(sightings, size))


class SandboxJudge:
    name = "of the sandbox"

    def missing_requirement(self, subject: Subject) -> str:
        return "" if _sandbox_name(subject) else f"one of the sandbox's names: {', '.join([*THINGS, *STYLES])}"

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        detection = judge.read(image)
        return [_finding(detection, _sandbox_name(subject), image.shape[:2]) for subject in subjects]
