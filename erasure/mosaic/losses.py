"""The four losses of Mosaic's section 4.1."""

import torch
from torch import Tensor
from torch.nn import functional

from .lessons import Lesson

_TEMPERATURE = 0.07


def erasure(velocity: Tensor, lesson: Lesson, eta: float) -> Tensor:
    """Equation 1: go where the frozen model goes without the concept, and eta times as far again."""
    return functional.mse_loss(velocity, (lesson.without - eta * (lesson.named - lesson.without)).to(velocity))


def attention(weights: Tensor) -> Tensor:
    """What the concept's tokens attract, from [heads, queries, tokens]."""
    return weights.norm(dim=0).sum()


def reconstruction(velocity: Tensor, noise: Tensor, image: Tensor) -> Tensor:
    """The flow-matching loss on an image of the concept."""
    return functional.mse_loss(velocity, (noise - image).to(velocity))


def contrast(synonym: Tensor, concept: Tensor, irrelevant: list[Tensor]) -> Tensor:
    """The reverse self-contrastive loss, on attention at each phrase's tokens: away from a synonym, towards others."""
    own, *others = (weights.mean(2).flatten() for weights in (synonym, concept, *irrelevant))
    return (functional.cosine_similarity(own[None], torch.stack(others)) / _TEMPERATURE).log_softmax(0)[0]
