"""Judges made of a transformers model: zero-shot CLIP, a detector, a classifier, and likeness to photos."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ..concepts import words
from ..reporting.errors import ErasureError
from .judge import STYLE, Finding, Judge, Subject, graded
from .pretrained import Pretrained
from .references import References

_MOST_REFERENCES = 32


def _views(image: Tensor) -> list[Tensor]:
    """The whole, and nine overlapping quarters: a model that names one thing overlooks a small one."""
    height, width = image.shape[:2]
    corners = [(height * down // 4, width * across // 4) for down in range(3) for across in range(3)]
    return [image, *(image[top : top + -(-height // 2), left : left + -(-width // 2)] for top, left in corners)]


class _Labelled:
    """It knows a fixed list of things. A label may give several names, as in "tabby, tabby cat"."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self.name = pretrained, pretrained.name
        self._labels = {int(index): label.casefold() for index, label in pretrained.model.config.id2label.items()}

    def _indices(self, subject: Subject) -> list[int]:
        wanted = {name.casefold() for name in subject}
        return [index for index, label in self._labels.items() if wanted & {*map(str.strip, label.split(","))}]

    def lacks(self, subject: Subject) -> str:
        near = [label for label in self._labels.values() if subject[0].casefold() in label][:5]
        return "" if self._indices(subject) else f"an alias that is one of its labels, such as {near or 'none is near'}"


class Classifier(_Labelled):
    _PRESENT, _ABSENT = 0.5, 0.1

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        shares = self._pretrained.model(**self._pretrained.inputs(_views(image))).logits.float().softmax(1)
        scores = (float(shares[:, self._indices(subject)].sum(1).max()) for subject in subjects)
        return [graded(score, self._PRESENT, self._ABSENT) for score in scores]


class Detector(_Labelled):
    _PRESENT, _ABSENT = 0.8, 0.3

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        outputs = self._pretrained.model(**self._pretrained.inputs([image]))
        (found,) = self._pretrained.processor.post_process_object_detection(outputs, 0.0, [image.shape[:2]])
        findings = []
        for subject in subjects:
            own = found["scores"].cpu() * torch.isin(found["labels"].cpu(), torch.tensor(self._indices(subject)))
            region = torch.zeros(image.shape[:2], dtype=torch.bool)
            for left, top, right, bottom in found["boxes"].cpu()[own >= self._PRESENT].clamp(min=0).int().tolist():
                region[top:bottom, left:right] = True
            findings.append(graded(float(own.max()) if len(own) else 0.0, self._PRESENT, self._ABSENT, region))
        return findings


class ZeroShot:
    """A subject is present where it beats a list of everyday rivals. The score is 100 times the image's cosine."""

    _PRESENT, _ABSENT = 0.5, 0.1

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self.name = pretrained, pretrained.name
        self._text = lru_cache(4096)(lambda name: pretrained.embed_texts([f"a photo of {name}."])[0])

    def lacks(self, subject: Subject) -> str:
        return ""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        views, findings = self._pretrained.embed(_views(image)), []
        for subject in subjects:
            others = [look + STYLE for look in words.LOOKS] if subject[0].endswith(STYLE) else words.SUBJECTS
            rivals = [name for name in others if name.casefold() not in map(str.casefold, subject)]
            cosines = views @ torch.stack([*map(self._text, (*subject, *rivals))]).T
            shares = (cosines * float(self._pretrained.model.logit_scale.exp())).softmax(1)
            found = graded(float(shares[:, : len(subject)].sum(1).max()), self._PRESENT, self._ABSENT)
            findings.append(Finding(found.verdict, 100 * float(cosines[0, 0])))
        return findings


class Likeness:
    """The best cosine between a part of the image and a reference photo."""

    THRESHOLD = 0.6
    _DOUBT = 0.15

    def __init__(self, pretrained: Pretrained, references: References, threshold: float = THRESHOLD) -> None:
        self._pretrained, self._threshold, self.lacks = pretrained, threshold, references.lacks
        self._photos = lru_cache(1024)(lambda subject: pretrained.embed(references.of(subject, _MOST_REFERENCES)))
        self.name = f"likeness by {pretrained.name}"

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        views = self._pretrained.embed(_views(image))
        scores = (float((views @ self._photos(subject).T).max()) for subject in subjects)
        return [graded(score, self._threshold, self._threshold - self._DOUBT) for score in scores]


def recogniser(pretrained: Pretrained) -> Judge:
    if pretrained.architecture.endswith("ForImageClassification"):
        return Classifier(pretrained)
    if hasattr(pretrained.model, "logit_scale"):
        return ZeroShot(pretrained)
    if pretrained.architecture.endswith("ForObjectDetection") and not pretrained.reads_text:
        return Detector(pretrained)
    raise ErasureError(
        f"{pretrained.name} is a {pretrained.architecture}, not a CLIP, a detector or a classifier. "
        "A model that only embeds images can serve the Likeness Judge."
    )
