"""Judge a batch of images, against the same images before erasure if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..concepts.concept import Concept, tidy
from ..mosaic.trace import Trace
from ..reporting.errors import ErasureError
from ..reporting.progress import Progress
from ..reporting.sheet import Cell, sheet
from ..storage.digests import tensor_digest
from . import measures
from .judge import STYLE, Finding, Judge, Subject, is_ruined
from .references import to_pillow

MAX_SUBJECTS = 20_000
_SHEET_ROWS = 32
_SHEET_LINES = 8
_REMEMBERED = 4

Findings = dict[str, Finding]

_RECENT: WeakKeyDictionary[Judge, dict[object, dict[Subject, Finding]]] = WeakKeyDictionary()
"""Audits that compare several methods share their `before`."""


def subjects(concepts: Sequence[Concept], lines: str) -> list[Subject]:
    found = {}
    for concept in concepts:
        styled = (name + STYLE * (concept.kind == "style" and not name.endswith(STYLE)) for name in concept.names)
        found[concept.name.casefold()] = tuple(styled)
    for name in filter(None, map(tidy, lines.splitlines())):
        found.setdefault(name.casefold(), (name,))
    if len(found) > MAX_SUBJECTS:
        raise ErasureError(f"An audit looks for at most {MAX_SUBJECTS:,} things.")
    return [*found.values()]


def _look(judge: Judge, image: Tensor, wanted: Sequence[Subject]) -> Findings:
    if is_ruined(image):
        return {subject[0]: Finding("ruined") for subject in wanted}
    known = [subject for subject in wanted if not judge.lacks(subject)]
    key, recent = (tensor_digest(image), *known), _RECENT.setdefault(judge, {})
    recent[key] = found = recent.pop(key, None) or dict(
        zip(known, judge.look(image, known) if known else [], strict=True)
    )
    if len(recent) > _REMEMBERED:
        del recent[next(iter(recent))]
    return {subject[0]: found.get(subject, Finding("unsure")) for subject in wanted}


def _locality(trace: Trace, index: int, before: Findings) -> list[dict[str, Any]]:
    """Each branch's masks against where its concepts were before erasure."""
    regions = {name.casefold(): one.region for name, one in before.items() if one.verdict == "present"}
    found = []
    for names, steps in trace.of_image(index):
        own = [region for name in names if (region := regions.get(name.casefold())) is not None]
        for step, (hard, soft) in steps.items() if len(own) == len(names) else ():
            region = functional.adaptive_avg_pool2d(torch.stack(own).any(0)[None].float(), hard.shape)[0]
            values = (round(value, 3) for value in measures.locality(hard.float(), soft.float(), region))
            found.append({"step": step, **dict(zip(("iou", "soft_iou", "harmonic"), values, strict=True))})
    return found


def _lines(wanted: Sequence[Subject], after: Findings, before: Findings) -> list[dict[str, Any]]:
    return [
        {"name": name, "verdict": after[name].verdict}
        | ({"score": round(score, 4)} if (score := after[name].score) is not None and np.isfinite(score) else {})
        | ({"before": before[name].verdict} if before else {})
        for name, *_ in wanted
    ]


def _caption(entry: dict[str, Any], key: str) -> list[str]:
    """What is wrong comes first."""
    lines = [(one["verdict"] == "absent", f"{one['name']}: {one[key]}") for one in entry["targets"]]
    lines += [(one["verdict"] == "present", f"{one['name']} (keep): {one[key]}") for one in entry["keep"]]
    return [text for _, text in sorted(lines, key=lambda line: line[0])][:_SHEET_LINES]


@dataclass(frozen=True)
class Audit:
    sheet: Tensor
    passed: Tensor
    report: dict[str, Any]


def _sheet(after: Tensor, before: Tensor | None, report: dict[str, Any]) -> Tensor:
    """Of a large batch, the images that did not pass come first."""
    entries, rows = report["images"], []
    for index in sorted(sorted(range(len(after)), key=lambda one: entries[one]["passed"])[:_SHEET_ROWS]):
        state = f"Image {index + 1}: {'passed' if entries[index]['passed'] else 'WITHHELD'}"
        row: list[Cell] = [(to_pillow(after[index]), [state, *_caption(entries[index], "verdict")])]
        if before is not None:
            row.insert(0, (to_pillow(before[index]), [f"Image {index + 1}", *_caption(entries[index], "before")]))
        rows.append(row)
    page = sheet(f"{len(report['passed'])} of {len(after)} passed", ["Before", "After"][-len(rows[0]) :], rows)
    return torch.from_numpy(np.array(page))[None] / 255


def audit(
    judge: Judge, after: Tensor, before: Tensor | None, targets: Sequence[Subject], keep: Sequence[Subject],
    trace: Trace | None, progress: Progress,
) -> Audit:  # fmt: skip
    """An image passes if every target is absent from it. A thing to keep that the judge does not know is "unsure"."""
    if not targets and not keep:
        raise ErasureError("The audit has nothing to look for. Connect concepts, or type names.")
    for subject in targets:
        if needed := judge.lacks(subject):
            raise ErasureError(f"The judge {judge.name} cannot look for {subject[0]!r}. It needs {needed}.")
    if before is not None and before.shape[:3] != after.shape[:3]:
        raise ErasureError(
            f"before has the images, height and width {tuple(before.shape[:3])} and after {tuple(after.shape[:3])}. "
            "Draw both from one latent."
        )
    entries, wanted, rgb = [], [*targets, *keep], after[..., :3].float().cpu()
    before = None if before is None else before[..., :3].float().cpu()
    for index, image in enumerate(rgb):
        now, then = _look(judge, image, wanted), {} if before is None else _look(judge, before[index], wanted)
        entry: dict[str, Any] = {"targets": _lines(targets, now, then), "keep": _lines(keep, now, then)}
        entry["passed"] = not is_ruined(image) and all(line["verdict"] == "absent" for line in entry["targets"])
        entry |= {} if before is None else measures.similarity(before[index], image)
        entries.append(entry | ({"locality": _locality(trace, index, then)} if trace else {}))
        progress((index + 1) / len(after))
    passed = [index for index, entry in enumerate(entries) if entry["passed"]]
    report = {"judge": judge.name, "passed": passed, "images": entries}
    return Audit(_sheet(rgb, before, report), after[passed], report)
