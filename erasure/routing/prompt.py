"""One encoded prompt, and the way to it and back from the batches in ComfyUI's conditioning."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class EncodedPrompt:
    """One prompt as the text encoder gave it, or as Mappers rewrote it. All tensors are on the CPU."""

    hidden_states: Tensor
    """[tokens, width], in float32."""
    pooled: Tensor | None
    order: Tensor
    """For each token, the position in the user's own prompt that it stands for. Attention masks follow this order."""

    @classmethod
    def unchanged(cls, hidden_states: Tensor, pooled: Tensor | None) -> "EncodedPrompt":
        return cls(hidden_states, pooled, torch.arange(len(hidden_states)))


def split_batch(hidden_states: Tensor, pooled: Tensor | None) -> list[EncodedPrompt]:
    """Split hidden states [batch, tokens, width] into prompts. One pooled vector may serve the whole batch."""
    vectors = [None] if pooled is None else pooled.float().cpu()
    return [
        EncodedPrompt.unchanged(states, vectors[index % len(vectors)])
        for index, states in enumerate(hidden_states.float().cpu())
    ]


def join_batch(
    prompts: Sequence[EncodedPrompt], hidden_states: Tensor, pooled: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Stack rewritten prompts, to take the place of the hidden states, pooled vectors and attention mask given."""
    length = max(len(prompt.hidden_states) for prompt in prompts)
    old_length = hidden_states.shape[1]
    if pooled is not None:
        pooled = torch.stack([prompt.pooled for prompt in prompts if prompt.pooled is not None]).to(pooled)
    if mask is not None and mask.shape[-1] >= old_length:
        orders = torch.stack([with_length(prompt.order, length) for prompt in prompts])
        mask = reordered_mask(mask, orders, old_length)
    stacked = torch.stack([with_length(prompt.hidden_states, length) for prompt in prompts])
    return stacked.to(hidden_states), pooled, mask


def with_length(sequence: Tensor, length: int) -> Tensor:
    """Cut a sequence to that length, or fill it up with copies of its last element."""
    return sequence[torch.arange(length).clamp(max=len(sequence) - 1)]


def reordered_mask(mask: Tensor, orders: Tensor, text_length: int) -> Tensor:
    """Rearrange an attention mask over `text_length` tokens, for tokens that now stand in `orders` [batch, tokens]."""
    masks = []
    for index, order in enumerate(orders.to(mask.device)):
        own = mask[index % len(mask)]
        # The mask that Redux makes goes on past the text, over the image.
        positions = torch.cat([order, torch.arange(text_length, own.shape[-1], device=mask.device)])
        masks.append(own[positions] if own.ndim == 1 else own[..., positions, :][..., positions])
    return torch.stack(masks)
