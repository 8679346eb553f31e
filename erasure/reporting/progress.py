"""How long jobs report on themselves."""

from collections.abc import Callable
from itertools import count
from typing import Any, Protocol


class Progress(Protocol):
    def __call__(self, share: float, **news: Any) -> None:
        """Report the share of the job that is done, from 0 to 1. This raises if the user has cancelled the job.

        Each keyword is shown on the node's panel until it is given again. A costly value can be given as a function.
        """


Tick = Callable[[], None]
"""A job calls this after each of many small steps. It too raises if the user has cancelled."""


def quiet(share: float, **news: Any) -> None:
    """Ignore a report of progress."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """Return the progress function for one stage, which takes the whole job from `start` to `stop`."""
    return lambda share, **news: progress(start + share * (stop - start), **news)


def ticker(progress: Progress, expected: int) -> Tick:
    """Return a `Tick` for a stage of about `expected` small steps."""
    done = count(1)
    return lambda: progress(min(next(done) / expected, 1))
