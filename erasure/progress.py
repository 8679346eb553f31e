"""How long jobs report on themselves."""

from collections.abc import Callable
from itertools import count

Progress = Callable[[float], None]
"""Called often, with the share of the job that is done. It raises to cancel the job."""
Tick = Callable[[], None]
"""Called after each small job. It too may raise."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The progress of a stage that takes the job from `start` to `stop`."""
    return lambda share: progress(start + share * (stop - start))


def ticker(progress: Progress, expected: int) -> Tick:
    """Progress for a stage of about `expected` small jobs."""
    done = count(1)
    return lambda: progress(min(next(done) / expected, 1))
