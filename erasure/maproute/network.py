"""The Mapper's network (MapRoute, section 3.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Network(nn.Module):
    """x + MLP(x), row by row. It starts as the exact identity, which is all that the paper's first stage seeks.

    Rows that the router marked as the concept's lose the `x +`: they are replaced outright, so no prompt weight
    brings them back, and a neighbour in the same prompt is left alone however alike its row is.
    """

    scale: Tensor

    def __init__(self, width: int, hidden: int, scale: float = 1.0) -> None:
        super().__init__()
        self.first = nn.Linear(width, hidden)
        self.marked = nn.Embedding(2, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.third = nn.Linear(hidden, width)
        nn.init.zeros_(self.third.weight)
        nn.init.zeros_(self.third.bias)
        self.register_buffer("scale", torch.tensor(scale))  # encoders' outputs differ a hundredfold in size

    def forward(self, rows: Tensor, marks: Tensor) -> Tensor:
        hidden = functional.gelu(self.first(functional.layer_norm(rows, rows.shape[-1:])) + self.marked(marks.long()))
        return rows * ~marks[..., None] + self.scale * self.third(functional.gelu(self.second(hidden)))

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "Network":
        hidden, width = weights["first.weight"].shape
        with torch.device("meta"):
            network = cls(width, hidden)
        network.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
        return network.requires_grad_(False)
