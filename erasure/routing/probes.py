"""The one piece of linear algebra behind every linear reading in the pack."""

import torch
from torch import Tensor


def whitened(vectors: Tensor, rows: Tensor, ridge: float) -> Tensor:
    """`vectors` times the inverse of rows' @ rows + ridge: readings that answer to them, and little to `rows`.

    It is solved on whichever side is smaller.
    """
    if len(rows) < rows.shape[1]:
        inner = torch.linalg.solve(rows @ rows.T + ridge * torch.eye(len(rows)), rows @ vectors.T)
        return (vectors - inner.T @ rows) / ridge
    return torch.linalg.solve(rows.T @ rows + ridge * torch.eye(rows.shape[1]), vectors.T).T


def discriminant(way: Tensor, others: Tensor, shrinkage: float) -> Tensor:
    """Fisher's: the direction in which `way` stands out most from the spread of `others`."""
    spread = others - others.mean(0)
    return whitened(way[None], spread, shrinkage * float(spread.square().sum(1).mean()) + 1e-12)[0]
