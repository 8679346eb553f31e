"""Know tensors again by their contents."""

import hashlib

from torch import Tensor


def tensor_digest(*parts: Tensor | None) -> str:
    """Of their bytes, one after another. They must be on the CPU."""
    digest = hashlib.sha256()
    for part in parts:
        if part is not None:
            digest.update(part.contiguous().numpy().data)
    return digest.hexdigest()
