"""Change a module for the length of one block of code. Every clone of a MODEL shares its modules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def around_forward(module: nn.Module, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route the module's calls through `wrapper(forward, *args, **kwargs)`.

    A forward hook will not do: torch.compile silently ignores one that was added after it traced the model.
    """
    own = vars(module).get("forward")
    module.forward = partial(wrapper, module.forward)
    try:
        yield
    finally:
        if own is None:
            del module.forward
        else:
            module.forward = own
