"""Put a replacement's tokens where a concept's were, as rewriting the prompt's text would."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..routing.prompt import with_length


class Splice(NamedTuple):
    """The prompt's tokens `start:stop` give way to these hidden states."""

    start: int
    stop: int
    hidden_states: Tensor


def spliced(hidden_states: Tensor, splices: Sequence[Splice], padding_start: int) -> tuple[Tensor, Tensor]:
    """Apply the splices. Return the new hidden states, and for each of them the old position that it stands for.

    Padding takes up the difference in length. A prompt without padding grows or shrinks, as its text would.
    """
    old_length = len(hidden_states)
    removed = [False] * old_length
    insertions = {}
    for splice in sorted(splices, key=lambda one: one.stop - one.start, reverse=True):
        if not any(removed[splice.start : splice.stop]):  # of "polar bear" and "bear", only the longer is replaced
            insertions[splice.start] = splice.hidden_states.to(hidden_states)
        removed[splice.start : splice.stop] = [True] * (splice.stop - splice.start)

    pieces, order = [], []
    for position in range(old_length):
        if position in insertions:
            pieces.append(insertions[position])
            order += [position] * len(insertions[position])
        elif not removed[position]:
            pieces.append(hidden_states[position : position + 1])
            order.append(position)
    if not order:  # the prompt was the name alone, and nothing replaces it
        return torch.zeros_like(hidden_states[:1]), torch.zeros(1, dtype=torch.long)

    padding = old_length - padding_start
    length = max(len(order) - padding, old_length) if padding else len(order)
    return with_length(torch.cat(pieces), length), with_length(torch.tensor(order), length)
