"""What Mosaic's training and probing need of the host's model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor

Prompt = dict[str, Any]
"""The rows under "cond", beside whatever else the encoder gives."""


class Flux(Protocol):
    name: str
    device: torch.device

    def layer_sizes(self, pattern: str) -> dict[str, tuple[int, int]]:
        """Outputs and inputs of each layer whose diffusers name is `pattern`, with a block's number for any `{}`."""

    def latent_shape(self, width: int, height: int) -> tuple[int, ...]: ...

    def sigmas(self, steps: int) -> Tensor: ...

    def encode(self, text: str) -> Prompt: ...

    def loaded(self) -> AbstractContextManager[None]:
        """Inside it the model is on its device and can be differentiated. Encode before, so that both need not fit."""

    def embed(self, rows: Tensor) -> Tensor:
        """Text rows after the model's first layer."""

    def velocity(self, x: Tensor, sigma: Tensor, prompt: Prompt) -> Tensor: ...

    def look(self, x: Tensor, prompt: Prompt) -> tuple[Tensor, Tensor]:
        """From pure noise: the velocity, and the mean of the image tokens halfway through the double blocks."""

    def attend(self, x: Tensor, sigma: Tensor, prompt: Prompt, tokens: slice) -> tuple[Tensor, Tensor]:
        """The velocity, and the last double block's attention on those text tokens, [heads, queries, tokens]."""

    def wearing(self, tensors: Mapping[str, Tensor]) -> AbstractContextManager[None]: ...
