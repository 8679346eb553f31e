"""The training loop that both sandboxes share."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 100
_PRINT_EVERY = 250
_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all singular values close to 1, by five steps of the Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class _Muon(torch.optim.Optimizer):
    """Muon in float32. torch's own computes in bfloat16, which on many CPUs takes longer than the rest of a step."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalised(weight.grad.lerp(momentum, _MOMENTUM))
                as_large_as_adams = 0.2 * max(weight.shape) ** 0.5
                weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(update, alpha=group["lr"] * as_large_as_adams)


def optimise(model: nn.Module, loss_of: Callable[[], Tensor], steps: int, rate: float, horizon: int) -> None:
    """Train the blocks' matrices with Muon and all other weights with AdamW.

    After a warm-up the learning rate holds, and then falls in a line that would reach zero at step `horizon`.
    """
    named = dict(model.named_parameters())
    in_blocks = [name for name in named if any(part in name for part in ("blocks", "layers", "refiner"))]
    matrices = {name for name in in_blocks if named[name].ndim == 2 and "mod" not in name}
    others = [named[name] for name in named if name not in matrices]
    optimizers = [
        _Muon([named[name] for name in sorted(matrices)], {"lr": rate}),
        torch.optim.AdamW(others, rate, (0.9, 0.97), 1e-8, 0, fused=True),
    ]

    def share_of_rate(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, 1, 1.6 * (1 - step / horizon))

    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate) for optimizer in optimizers]
    started, total = time.monotonic(), 0.0
    for step in range(1, steps + 1):
        loss = loss_of()
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        total += loss.item()
        if step % _PRINT_EVERY == 0:
            seconds = time.monotonic() - started
            print(f"step {step}/{steps}: loss {total / _PRINT_EVERY:.4f}, {seconds:.0f} s", flush=True)
            total = 0.0
