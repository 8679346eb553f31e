"""Put a replacement's rows where a concept's were, as rewriting the prompt would."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..routing.prompt import with_length


class Splice(NamedTuple):
    start: int
    stop: int
    rows: Tensor


def spliced(rows: Tensor, splices: Sequence[Splice], end: int) -> tuple[Tensor, Tensor]:
    """The new rows, and for each the old row whose place it has. From `end` on, the old rows are padding.

    Padding takes up the difference in length. Without it the prompt grows or shrinks, as its text would.
    """
    gone = torch.zeros(len(rows), dtype=torch.bool)
    inserts = {}
    for splice in sorted(splices, key=lambda one: one.start - one.stop):
        if not gone[splice.start : splice.stop].any():  # of "polar bear" and "bear", only the longer is replaced
            inserts[splice.start] = splice.rows.to(rows)
        gone[splice.start : splice.stop] = True

    pieces, order = [], []
    for index, dropped in enumerate(gone.tolist()):
        piece = inserts.get(index, rows[index : index + (not dropped)])
        pieces.append(piece)
        order += [index] * len(piece)
    length = max(len(order) - (len(rows) - end), len(rows)) if end < len(rows) else len(order)
    if not length:  # the prompt was the name alone, and nothing replaces it
        return torch.zeros_like(rows[:1]), torch.zeros(1, dtype=torch.long)
    return with_length(torch.cat(pieces), length), with_length(torch.tensor(order), length)
