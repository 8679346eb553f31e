"""Judges made of a transformers model: zero-shot CLIP, a detector, a classifier, and likeness to photos."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ..concepts import words
from ..reporting.errors import ErasureError
from .judge import STYLE, Finding, Judge, Subject, graded
from .pretrained import Pretrained
from .references import References
from .settings import JudgeSettings, Thresholds


def _views(image: Tensor) -> list[Tensor]:
    """Return the image and nine overlapping quarters of it. A model that names one thing overlooks a small one."""
    height, width = image.shape[:2]
    half_height, half_width = math.ceil(height / 2), math.ceil(width / 2)
    corners = [(height * down // 4, width * across // 4) for down in range(3) for across in range(3)]
    return [image, *(image[top : top + half_height, left : left + half_width] for top, left in corners)]


class _LabelledJudge:
    """A judge that knows a fixed list of labels. A label may give several names, as in "tabby, tabby cat"."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self.name = pretrained, pretrained.name
        self._labels = {int(index): label.casefold() for index, label in pretrained.model.config.id2label.items()}

    def _label_indices(self, subject: Subject) -> list[int]:
        names = {name.casefold() for name in subject}
        return [index for index, label in self._labels.items() if names.intersection(map(str.strip, label.split(",")))]

    def missing_requirement(self, subject: Subject) -> str:
        if self._label_indices(subject):
            return ""
        similar = [label for label in self._labels.values() if subject[0].casefold() in label][:5]
        return f"an alias that is one of its labels, such as {similar or 'none is near'}"


class Classifier(_LabelledJudge):
    """The score is the probability of the subject's labels, in the view where that is highest."""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        probabilities = self._pretrained.model(**self._pretrained.inputs(_views(image))).logits.float().softmax(1)
        scores = (float(probabilities[:, self._label_indices(subject)].sum(1).max()) for subject in subjects)
        return [graded(score, JudgeSettings.classifier) for score in scores]


class Detector(_LabelledJudge):
    """The score is the confidence of the subject's best box, and the region is its confident boxes."""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        outputs = self._pretrained.model(**self._pretrained.inputs([image]))
        (found,) = self._pretrained.processor.post_process_object_detection(outputs, 0.0, [image.shape[:2]])
        findings = []
        for subject in subjects:
            is_subject = torch.isin(found["labels"].cpu(), torch.tensor(self._label_indices(subject)))
            confidences, boxes = found["scores"].cpu()[is_subject], found["boxes"].cpu()[is_subject]
            region = torch.zeros(image.shape[:2], dtype=torch.bool)
            for left, top, right, bottom in boxes[confidences >= JudgeSettings.detector.present].clamp(min=0).int():
                region[top:bottom, left:right] = True
            findings.append(graded(max(confidences.tolist(), default=0.0), JudgeSettings.detector, region))
        return findings


class ZeroShot:
    """A subject is present where it beats a list of everyday rivals. The score is 100 times the image's cosine."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self.name = pretrained, pretrained.name
        self._embedding = lru_cache(4096)(lambda name: pretrained.embed_texts([f"a photo of {name}."])[0])

    def missing_requirement(self, subject: Subject) -> str:
        return ""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        views, findings = self._pretrained.embed(_views(image)), []
        for subject in subjects:
            others = [look + STYLE for look in words.LOOKS] if subject[0].endswith(STYLE) else words.SUBJECTS
            rivals = [name for name in others if name.casefold() not in map(str.casefold, subject)]
            cosines = views @ torch.stack([self._embedding(name) for name in (*subject, *rivals)]).T
            shares = (cosines * float(self._pretrained.model.logit_scale.exp())).softmax(1)
            best_share = float(shares[:, : len(subject)].sum(1).max())
            findings.append(Finding(graded(best_share, JudgeSettings.zero_shot).verdict, 100 * float(cosines[0, 0])))
        return findings


class Likeness:
    """The score is the best cosine between a view of the image and a reference photo."""

    def __init__(self, pretrained: Pretrained, references: References, threshold: float) -> None:
        self.name = f"likeness by {pretrained.name}"
        self._pretrained, self._references = pretrained, references
        self._thresholds = Thresholds(threshold, threshold - JudgeSettings.likeness_doubt)
        self._photo_embeddings = lru_cache(1024)(
            lambda subject: pretrained.embed(references.of(subject, JudgeSettings.likeness_references))
        )

    def missing_requirement(self, subject: Subject) -> str:
        return self._references.missing_requirement(subject)

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        views = self._pretrained.embed(_views(image))
        scores = (float((views @ self._photo_embeddings(subject).T).max()) for subject in subjects)
        return [graded(score, self._thresholds) for score in scores]


def recogniser(pretrained: Pretrained) -> Judge:
    """Return the kind of judge that a model's architecture makes."""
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
