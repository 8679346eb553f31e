"""The optimiser's loop. Each step depends only on its number and the state, so a run can stop after any of them."""

import math
from collections.abc import Sequence
from random import Random

import torch

from ..library.folder import curve
from ..reporting.errors import ConceptError
from ..reporting.progress import Progress
from ..storage.store import Store
from .lessons import Lesson
from .model import Flux
from .recipes import Recipe, Weights

_SAVE_EVERY = 20
_LOSS_SCALE = 256.0
"""A mean over a whole latent has gradients that fp16 would round to zero."""


def optimise(
    flux: Flux, recipe: Recipe, pool: Sequence[Lesson], settings: dict, bench: Store, progress: Progress
) -> tuple[Weights, dict[str, list[float]]]:
    """The weights, and the curve of each loss."""
    weights, rates = recipe.start(settings["rank"], settings["seed"])
    state = bench.get("state") or {"step": 0, "weights": weights, "history": {}}
    weights = {key: value.to(flux.device).requires_grad_(key in rates) for key, value in state["weights"].items()}
    groups = [
        {"params": [weights[key] for key in rates if rates[key] == rate], "rate": rate}
        for rate in sorted({*rates.values()})
    ]
    optimizer, steps, history = torch.optim.AdamW(groups), settings["steps"], state["history"]
    if state["step"]:
        optimizer.load_state_dict(state["optimizer"])

    def curves() -> dict[str, list[float]]:
        return {name: curve(*zip(*losses, strict=True)) for name, losses in history.items()}

    with flux.wearing(weights), torch.enable_grad():
        for step in range(state["step"], steps):
            for name, loss, unit in recipe.losses(pool, step, Random(f"{settings['seed']} {step}")):
                (loss * _LOSS_SCALE).backward()
                history.setdefault(name, []).append((loss.item(), unit))
            if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights.values(), _LOSS_SCALE)):
                raise ConceptError(f"the loss is not finite at step {step + 1}. Lower learning_rate, or load in bf16.")
            for group in optimizer.param_groups:
                group["lr"] = settings["learning_rate"] * group["rate"] * min(1, 2 * (1 - step / steps))
            optimizer.step()
            optimizer.zero_grad()
            if (step + 1) % _SAVE_EVERY == 0:
                bench.put(
                    "state",
                    {"step": step + 1, "weights": weights, "history": history, "optimizer": optimizer.state_dict()},
                )
            progress((step + 1) / steps, losses=curves)
    return {key: weight.detach() for key, weight in weights.items()}, curves()
