"""ComfyUI's progress bar and its cancel button."""

import comfy.model_management
import comfy.utils

from ..progress import Progress

_MARKS = 1000


def progress_bar() -> Progress:
    bar = comfy.utils.ProgressBar(_MARKS)

    def progress(share: float) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()  # the bar checks only when it redraws
        bar.update_absolute(round(share * _MARKS))

    return progress
