"""Peak memory of a job, on any device."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Tally(TorchDispatchMode):
    """The CPU has no allocator to ask, so this counts the storages that operations make, while they live."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        given = {id(one.untyped_storage()) for one in tree_leaves((args, kwargs)) if type(one) in _PLAIN}
        for storage in (one.untyped_storage() for one in tree_leaves(result) if type(one) in _PLAIN):
            if id(storage) not in given and id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))
        return result


_PLAIN = (torch.Tensor, torch.nn.Parameter)


def peak_above_weights(job: Callable[[], object]) -> int:
    """In bytes. The weights must be loaded already."""
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return torch.cuda.max_memory_allocated() - before
    with _Tally() as tally:
        job()
    return tally.peak
