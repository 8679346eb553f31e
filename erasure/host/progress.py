"""ComfyUI's progress bar and its cancel button, and a trainer's panel."""

import time
from typing import Any

import comfy.model_management
import comfy.utils

from ..reporting.progress import Progress
from .editor import Live

_MARKS = 1000
_EARLY = 0.02
"""Before this share is done, the time that is left cannot be told."""


def progress_bar(panel: str | None = None) -> Progress:
    """Return a progress function that moves the host's bar. `panel` is the id of a node that shows its details."""
    bar, started = comfy.utils.ProgressBar(_MARKS), time.monotonic()
    live = Live(panel) if panel else None
    latest: dict[str, Any] = {}

    def state(share: float) -> dict[str, Any]:
        left = (time.monotonic() - started) * (1 - share) / share if share > _EARLY else None
        return {key: one() if callable(one) else one for key, one in latest.items()} | {"seconds_left": left}

    def progress(share: float, **news: Any) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()  # the bar checks only when it redraws
        bar.update_absolute(round(share * _MARKS))
        latest.update(news)
        if live:
            live(lambda: state(share))

    return progress
