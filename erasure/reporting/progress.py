"""How long jobs report on themselves."""

from collections.abc import Callable
from itertools import count
from typing import Any, Protocol


class Progress(Protocol):
    def __call__(self, share: float, **news: Any) -> None:
        """Called often, with the share of the job that is done. It raises to cancel the job.

        News holds until more of the same name comes. What is costly to work out is given as a function.
        """


Tick = Callable[[], None]
"""Called after each small job. It too may raise."""


def quiet(share: float, **news: Any) -> None:
    """Progress that nobody watches."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The progress of a stage that takes the job from `start` to `stop`."""
    return lambda share, **news: progress(start + share * (stop - start), **news)


def ticker(progress: Progress, expected: int) -> Tick:
    """Progress for a stage of about `expected` small jobs."""
    done = count(1)
    return lambda: progress(min(next(done) / expected, 1))
