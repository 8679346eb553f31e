"""Linear probes, and the ridge regression behind every one of them in the pack."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class LinearProbe:
    """Reads one number from a vector: about 0 without a concept, and about 1 with it."""

    weights: Tensor
    bias: float
    threshold: float
    """The probe fires on a value of at least this."""

    def read(self, vectors: Tensor) -> Tensor:
        """Map vectors [..., width] to values [...]."""
        return vectors @ self.weights + self.bias

    def to_tensor(self) -> Tensor:
        """Pack the probe as files store it: the weights, then the bias, then the threshold."""
        return torch.cat([self.weights, self.weights.new_tensor([self.bias, self.threshold])])

    @classmethod
    def from_tensor(cls, packed: Tensor) -> "LinearProbe":
        if packed.ndim != 1 or len(packed) < 3:
            raise ValueError("its routing data is inconsistent")
        bias, threshold = packed[-2:].tolist()
        return cls(packed[:-2].float(), bias, threshold)


def whitened(vectors: Tensor, samples: Tensor, ridge: float) -> Tensor:
    """Multiply `vectors` [count, width] by the inverse of (samples' samples + ridge I).

    Each result responds to its vector, and as little as it can to the `samples` [samples, width].
    """
    count, width = samples.shape
    if count < width:  # Woodbury's identity gives the same result from a smaller system
        inner = torch.linalg.solve(samples @ samples.T + ridge * torch.eye(count), samples @ vectors.T)
        return (vectors - inner.T @ samples) / ridge
    return torch.linalg.solve(samples.T @ samples + ridge * torch.eye(width), vectors.T).T


def discriminant(difference: Tensor, negatives: Tensor, shrinkage: float) -> Tensor:
    """Return Fisher's discriminant: the direction in which `difference` stands out most from the negatives' spread."""
    centred = negatives - negatives.mean(0)
    ridge = shrinkage * float(centred.square().sum(1).mean()) + 1e-12
    return whitened(difference[None], centred, ridge)[0]
