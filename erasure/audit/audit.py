"""Judging a batch of images, against the same images before erasure if there are any."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional

from ..mosaic.trace import Trace
from ..reporting.errors import ErasureError
from ..reporting.progress import Progress
from ..storage.digests import tensor_digest
from . import measures
from .judge import Finding, Judge, Subject, is_ruined
from .subjects import Subjects
from .verdict_sheet import verdict_sheet

Findings = dict[str, Finding]
"""What a judge found in one image, by the names in the report."""

_IMAGES_REMEMBERED = 4
_RECENT: WeakKeyDictionary[Judge, dict[object, dict[Subject, Finding]]] = WeakKeyDictionary()
"""Each judge's findings in its last few images. Audits that compare several methods share their `before`."""


@dataclass(frozen=True)
class Audit:
    sheet: Tensor
    passed: Tensor
    """The images that passed, [images, height, width, channels]."""
    report: dict[str, Any]


def _ask_once(judge: Judge, image: Tensor, wanted: list[Subject]) -> dict[Subject, Finding]:
    recent, key = _RECENT.setdefault(judge, {}), (tensor_digest(image), *wanted)
    found = recent.pop(key, None) or dict(zip(wanted, judge.look(image, wanted), strict=True))
    recent[key] = found
    if len(recent) > _IMAGES_REMEMBERED:
        del recent[next(iter(recent))]
    return found


def _findings(judge: Judge, image: Tensor, wanted: Subjects) -> Findings:
    """Look for every subject in one image. One that the judge does not know is "unsure"."""
    if is_ruined(image):
        return {name: Finding("ruined") for name in wanted}
    known = [subject for subject in wanted.values() if not judge.missing_requirement(subject)]
    found = _ask_once(judge, image, known) if known else {}
    return {name: found.get(subject, Finding("unsure")) for name, subject in wanted.items()}


def _locality(trace: Trace, index: int, before: Findings) -> list[dict[str, Any]]:
    """Compare each branch's mask, at each step, with where the judge saw the branch's concepts before erasure."""
    regions = {
        name.casefold(): finding.region
        for name, finding in before.items()
        if finding.verdict == "present" and finding.region is not None
    }
    found = []
    for names, steps in trace.of_image(index):
        if not all(name.casefold() in regions for name in names):
            continue
        in_pixels = torch.stack([regions[name.casefold()] for name in names]).any(0).float()
        for step, (hard, soft) in steps.items():
            region = functional.adaptive_avg_pool2d(in_pixels[None], hard.shape)[0]
            values = (round(value, 3) for value in measures.locality(hard.float(), soft.float(), region))
            found.append({"step": step, **dict(zip(measures.LOCALITY_MEASURES, values, strict=True))})
    return found


def _verdict_lines(wanted: Subjects, after: Findings, before: Findings) -> list[dict[str, Any]]:
    lines = []
    for name in wanted:
        line: dict[str, Any] = {"name": name, "verdict": after[name].verdict}
        score = after[name].score
        if score is not None and math.isfinite(score):
            line["score"] = round(score, 4)
        if before:
            line["before"] = before[name].verdict
        lines.append(line)
    return lines


def require_subjects(judge: Judge, targets: Subjects, keep: Subjects, report_only: bool) -> None:
    """Raise an error unless the judge can look for every target. Without one, every image would pass."""
    if not targets and not (report_only and keep):
        raise ErasureError(
            "The audit has no target to look for, so it would pass every image. Connect concepts, or type names. To "
            "measure only what is kept, fill in keep and switch on report_only."
        )
    for name, subject in targets.items():
        if needed := judge.missing_requirement(subject):
            raise ErasureError(f"The judge {judge.name} cannot look for {name!r}. It needs {needed}.")


def _rgb(images: Tensor) -> Tensor:
    return images[..., :3].float().cpu()


def audit(
    judge: Judge, after: Tensor, before: Tensor | None, targets: Subjects, keep: Subjects, trace: Trace | None,
    progress: Progress,
) -> Audit:  # fmt: skip
    """Judge images of the shape [images, height, width, channels]. One passes if every target is absent from it."""
    if before is not None and before.shape[:3] != after.shape[:3]:
        raise ErasureError(
            f"before has the images, height and width {tuple(before.shape[:3])} and after {tuple(after.shape[:3])}. "
            "Draw both from one latent."
        )
    images, originals = _rgb(after), None if before is None else _rgb(before)
    wanted, entries = keep | targets, []
    for index, image in enumerate(images):
        now = _findings(judge, image, wanted)
        then = {} if originals is None else _findings(judge, originals[index], wanted)
        entry: dict[str, Any] = {"targets": _verdict_lines(targets, now, then), "keep": _verdict_lines(keep, now, then)}
        entry["passed"] = not is_ruined(image) and all(line["verdict"] == "absent" for line in entry["targets"])
        if originals is not None:
            entry |= measures.similarity(originals[index], image)
        if trace:
            entry["locality"] = _locality(trace, index, then)
        entries.append(entry)
        progress((index + 1) / len(after))
    passed = [index for index, entry in enumerate(entries) if entry["passed"]]
    report = {"judge": judge.name, "passed": passed, "images": entries}
    return Audit(verdict_sheet(images, originals, report), after[passed], report)
