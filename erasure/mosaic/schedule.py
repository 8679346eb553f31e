"""Which steps of a sampling run are blended."""

from torch import Tensor

from ..reporting.errors import ErasureError
from .settings import MosaicSettings
from .tuning import SAMPLING


class Schedule:
    """The steps of one run, numbered from 0, and the window in which its branches are blended with the base model."""

    def __init__(self, settings: MosaicSettings, sigmas: Tensor) -> None:
        """`sigmas` holds the noise level before each step and after the last, [steps + 1]."""
        self._sigmas: list[float] = sigmas[:-1].tolist()
        self.steps = len(self._sigmas)
        if settings.is_fast:
            end = settings.start_percent + SAMPLING.hand_over
        elif sigmas[-1] > SAMPLING.finished_sigma:
            end = 1.0  # the last steps, which end_percent leaves to the base model, belong to a later sampler
        else:
            end = settings.end_percent
        self.blended = [step for step in range(self.steps) if settings.start_percent <= step / self.steps < end]
        self._require_wide_window(settings)

    def _require_wide_window(self, settings: MosaicSettings) -> None:
        acting = len(self.blended)
        remedy = "lower start_percent or raise end_percent"
        if settings.is_fast:
            acting = self.steps - self.blended[0] if self.blended else 0  # the branch goes on to the end
            remedy = "lower start_percent"
        if acting < SAMPLING.least_acting * self.steps:
            raise ErasureError(
                f"Mosaic would act in only {acting} of this run's {self.steps} steps, which is too few to erase "
                f"anything. Widen the window: {remedy}."
            )

    def step_at(self, sigma: float) -> int:
        """Return the step that a noise level belongs to. A call between two steps belongs to the earlier one."""
        rounded_down = sigma * (1 - 1e-5)
        reached = sum(level >= rounded_down for level in self._sigmas)
        return max(reached - 1, 0)

    def has_settled(self, step: int) -> bool:
        """Return whether the things in the image have found their places by this step."""
        return step >= self.blended[int(len(self.blended) * SAMPLING.settling)]

    def is_past_window(self, step: int) -> bool:
        """Return whether this step comes after the last blended one."""
        return step > self.blended[-1]
