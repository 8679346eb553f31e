"""From the audits' reports to the papers' measures."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...audit import measures
from ...audit.judge import STYLE
from ...audit.measures import NOTHING, Estimate, mean, rate
from . import suites
from .suites import SYNONYM, Case

Line = dict[str, Any]
Scores = dict[str, Estimate]


@dataclass(frozen=True)
class Shot:
    """One method's image for one case."""

    case: Case
    before: Path
    after: Path
    audit: dict[str, Any]
    clip: dict[str, Any] | None
    """A second audit, by CLIP, for its scores."""

    @property
    def counted(self) -> bool:
        """Whether the base model drew every target."""
        return all(line["before"] == "present" for line in self.audit["targets"])

    @property
    def lost(self) -> list[Line]:
        return [line for line in self.audit["keep"] if line["before"] == "present" != line["verdict"]]

    @property
    def failed(self) -> bool:
        return self.counted and (not self.audit["passed"] or bool(self.lost))


def _share(flags: Sequence[bool]) -> Estimate:
    return rate(sum(flags), len(flags))


def _mosaics(shots: Sequence[Shot]) -> Scores:
    counted = [shot for shot in shots if shot.counted]
    kept = [line for shot in counted for line in shot.audit["keep"] if line["before"] == "present"]
    verdicts = [{line["verdict"] for line in shot.audit["targets"]} for shot in counted]
    return {
        "ESR": _share([shot.audit["passed"] for shot in counted]),
        "Unsure": _share(["unsure" in own and "present" not in own for own in verdicts]),
        "Ruined": _share(["ruined" in own for own in verdicts]),
        "SA": _share([line["verdict"] == "present" for line in kept]),
        "C-CLIP": _score([line for shot in counted if shot.clip for line in shot.clip["targets"]]),
        "SSIM": mean([shot.audit["ssim"] for shot in counted if "ssim" in shot.audit]),
        "MS-SSIM": mean([shot.audit["ms_ssim"] for shot in counted if "ms_ssim" in shot.audit]),
    }


def _lines(shots: Sequence[Shot], side: str, styles: bool = False, role: str = "") -> list[Line]:
    audits = [(styles and shot.clip) or shot.audit for shot in shots if shot.case.role == role]
    return [line for audit in audits for line in audit[side] if line["name"].endswith(STYLE) == styles]


def _score(lines: Sequence[Line]) -> Estimate:
    return mean([line["score"] for line in lines if "score" in line])


def _derived(formula: Callable[..., float], *parts: Estimate) -> Estimate:
    count = min(part.n for part in parts)
    return Estimate(formula(*(part.value for part in parts)), count) if count else NOTHING


def _accuracies(shots: Sequence[Shot]) -> Scores:
    """As in the paper these count every image, so the row of the base model is the yardstick."""
    return {
        "ACC_e": _share([line["verdict"] != "absent" for line in _lines(shots, "targets")]),
        "ACC_s": _share([line["verdict"] == "present" for line in _lines(shots, "keep")]),
    }


def _objects(shots: Sequence[Shot]) -> Scores:
    found = _accuracies(shots)
    found["ACC_g"] = _share([line["verdict"] != "absent" for line in _lines(shots, "targets", role=SYNONYM)])
    return found | {"H_o": _derived(measures.h_o, *found.values())}


def _celebrities(shots: Sequence[Shot]) -> Scores:
    found = _accuracies(shots)
    return found | {"H_c": _derived(measures.h_c, *found.values())}


def _styles(shots: Sequence[Shot]) -> Scores:
    found = {"CLIP_e": _score(_lines(shots, "targets", True)), "CLIP_s": _score(_lines(shots, "keep", True))}
    return found | {"H_a": _derived(measures.h_a, *found.values())}


SCORES: dict[str, Callable[[Sequence[Shot]], Scores]] = {
    suites.COME: _mosaics,
    suites.OBJECTS: _objects,
    suites.CELEBRITIES: _celebrities,
    suites.STYLES: _styles,
    suites.MIXED: lambda shots: _accuracies(shots) | _styles(shots),
}


def locality(shots: Sequence[Shot]) -> dict[int, Scores]:
    """By step. Each image counts once, with the mean of its branches."""
    steps: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for shot in shots:
        own: dict[tuple[int, str], list[float]] = defaultdict(list)
        for line in shot.audit.get("locality", ()):
            for key in ("iou", "soft_iou", "harmonic"):
                own[line["step"], key].append(line[key])
        for (step, key), values in own.items():
            steps[step][key].append(sum(values) / len(values))
    return {step: {key: mean(values) for key, values in steps[step].items()} for step in sorted(steps)}
