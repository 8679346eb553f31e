"""Every number that a Mapper's training and use depend on.

They were tuned on flan-t5-small, in the first sandbox. None is a threshold on the encoder's values: each is a count or
a share, and every Mapper is checked on the user's own encoder before it is saved.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class MapRouteSettings:
    steps: int = 300
    learning_rate: float = 4e-3
    warm_up_share: float = 0.1

    # Each step's batch. Padding holds much of a concept but has most of the tokens, so each kind gets a fixed count.
    context_tokens: int = 96
    """Words that stood beside the concept."""
    padding_tokens: int = 32
    synthetic_tokens: int = 96
    """Retained words with the concept's trace added, which teach contexts that were never encoded."""
    retained_tokens: int = 16
    pooled_vectors: int = 64

    causal_cosine: float = 0.9999
    """An encoder reads left to right if the tokens before a phrase are this equal whatever the phrase is."""
    most_residual: float = 0.5
    """A Mapper that leaves more of its concept than this share is not saved."""
    most_rounds: int = 4
    """A replacement may itself be erased. After this many rounds, the replacements are taken to form a cycle."""
    near_misses_reported: int = 10
    same_encoder: float = 0.003
    """Signatures this close come from one encoder on two devices. Even a weak LoRA moves them further."""
    always_verified: int = 4
    """On the very encoder that trained them, this many Mappers are checked, and stand for the rest."""


MAPROUTE = MapRouteSettings()
