"""What is measured on a trained LoRA before its file is written."""

from collections.abc import Mapping, Sequence
from statistics import median

from torch import Tensor

from . import probing
from .model import TrainableModel
from .teacher import TeacherSample


def erased_fraction(model: TrainableModel, weights: Mapping[str, Tensor], samples: Sequence[TeacherSample]) -> float:
    """Measure how far the LoRA moves the velocity: 0 is not at all, 1 is to where it is without the concept."""
    moved, distance = 0.0, 0.0
    with model.with_lora(weights):
        for sample in samples:
            wanted = sample.without - sample.named
            change = model.velocity(sample.x, sample.sigma, sample.scene.named).cpu() - sample.named
            moved += float((change * wanted).sum())
            distance += float(wanted.square().sum())
    return moved / distance if distance else 0.0


def usual_effect(model: TrainableModel, weights: Mapping[str, Tensor], first_steps: Sequence[TeacherSample]) -> float:
    """Measure the LoRA's median effect on prompts that name its concept, on samples that start from pure noise."""
    with model.with_lora(weights):
        return median(
            probing.effect(sample.named, model.probe_pass(sample.x, sample.scene.named).velocity)
            for sample in first_steps
        )
