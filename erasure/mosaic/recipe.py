"""What a recipe for an erasure LoRA must provide, and the parts that this pack's recipe shares with the paper's."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts.concept import Concept
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import Examples
from .model import TrainableModel
from .teacher import Scene, TeacherSample
from .tuning import TRAINING

Weights = dict[str, Tensor]
"""A LoRA's tensors in diffusers' naming. Alpha equals the rank, as every loader assumes of a file without one."""


class InitialLora(NamedTuple):
    """A LoRA before its first step."""

    weights: Weights
    rates: dict[str, float]
    """For each tensor that is trained, its learning rate as a multiple of the user's. The other tensors stay fixed."""


class Loss(NamedTuple):
    """One term of a step's loss."""

    name: str
    value: Tensor
    unit: float = 1.0
    """What the loss curve divides the value by. Samples differ a hundredfold in how hard they are."""


class Recipe(Protocol):
    """One way to train the LoRA of one concept."""

    least_erased: float
    """A LoRA whose erased fraction on held-out scenes is lower fails its check."""

    def scenes(self, count: int, seed: int) -> list[Scene]:
        """Encode the scenes to learn from. A larger count starts with the same ones, so their trajectories serve."""

    def initial_lora(self, rank: int, seed: int) -> InitialLora:
        """Create the LoRA, which does not change the model yet."""

    def losses(self, samples: Sequence[TeacherSample], step: int, rng: Random) -> Iterator[Loss]:
        """Yield one step's losses, with the LoRA attached. Each is backpropagated before the next is computed."""


MakeRecipe = Callable[[TrainableModel, CachedEncoder, Concept, Examples], Recipe]
"""A recipe's constructor. The examples are those that the concept's router was fitted on."""


def text_attention_lora(model: TrainableModel, projections: str, rank: int, seed: int) -> InitialLora:
    """Create a LoRA on the text stream's attention in every double block. `projections` holds some of "qkv"."""
    generator = torch.Generator().manual_seed(seed)
    lora = InitialLora({}, {})
    for projection in projections:
        pattern = f"transformer.transformer_blocks.{{}}.attn.add_{projection}_proj"
        for layer, (outputs, inputs) in model.layer_sizes(pattern).items():
            down, up = f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"
            lora.weights[down] = torch.randn(rank, inputs, generator=generator) / rank
            lora.weights[up] = torch.zeros(outputs, rank)
            # A step of Adam moves a layer's output in proportion to the root of its width.
            lora.rates[down] = lora.rates[up] = math.sqrt(TRAINING.reference_width / inputs)
    return lora


def erasure_loss(velocity: Tensor, sample: TeacherSample, eta: float) -> Loss:
    """Equation 1: pull the velocity to the frozen model's without the concept, and eta times as far again.

    The loss's unit is what the frozen model itself would score.
    """
    target = sample.without - eta * (sample.named - sample.without)
    unit = float(functional.mse_loss(sample.named, target))
    return Loss("erase", functional.mse_loss(velocity, target.to(velocity)), unit)
