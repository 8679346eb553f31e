"""Train a Mapper on every token of whole sentences (MapRoute, equations 3 to 6, on rows)."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..library.folder import curve
from ..reporting.progress import Progress, part
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import Examples
from ..routing.fitting import patterns
from .mapper import Tokenwise
from .network import Network, hidden_width
from .pairs import Pair

STEPS = 300
_LEARNING_RATE = 4e-3

_Batches = Callable[[], tuple[Tensor, Tensor]]
"""Draws rows, and what they should become."""


def _pick(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]


def _row_batches(context: Tensor, padding: Tensor, kept: Tensor) -> _Batches:
    """Padding holds much of the concept but has most of the rows, so each kind of row gets a fixed share."""

    def batch() -> tuple[Tensor, Tensor]:
        trace = _pick(context, 48).diff(dim=1)[:, 0]  # laid over other words, it teaches contexts never encoded
        words, plain = _pick(kept, 48), _pick(kept, 16)
        drawn = torch.cat([_pick(context, 96), _pick(padding if len(padding) else context, 32)])
        return torch.cat([drawn[:, 0], words - trace, plain]), torch.cat([drawn[:, 1], words, plain])

    return batch


def _pooled_batches(both: Tensor, kept: Tensor) -> _Batches:
    def batch() -> tuple[Tensor, Tensor]:
        # A sentence gives one vector only, so scenes are varied by adding the difference of two others.
        drawn = _pick(both, 64) + (torch.rand(64, 1).to(kept) * (_pick(kept, 64) - _pick(kept, 64)))[:, None]
        plain = _pick(kept, 16)
        return torch.cat([drawn[:, 0], plain]), torch.cat([drawn[:, 1], plain])

    return batch


def _fit(batch: _Batches, scale: Tensor, steps: int, progress: Progress) -> tuple[Network, list[float]]:
    network = Network(len(scale), hidden_width(len(scale)))
    network.scale.copy_(scale)
    network.to(batch()[0].device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, steps + 1, pct_start=0.1, cycle_momentum=False
    )
    losses: list[float] = []
    for step in range(steps):
        source, target = batch()
        loss = ((network(source) - target) / network.unit(source)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        progress((step + 1) / steps, losses=lambda: {"mapping": curve(losses)})
    return network.cpu().half().float().requires_grad_(False), losses  # rounded as the file will round it


def _replacements(encoder: CachedEncoder, examples: Examples, both: Sequence[Pair]) -> tuple[Tensor, Tensor]:
    """Each replacement's rows, averaged over the scenes in which it has its usual tokens."""
    samples: dict[tuple[int, str], dict[object, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for replaced in {id(pair.replaced): pair.replaced for pair in both}.values():
        for stream, slot in enumerate(replaced.slots):
            samples[stream, replaced.spelling][slot.phrase if replaced.spelling else ()].append(replaced.phrase(stream))
    rows, places = torch.zeros(0, encoder.normaliser.width), {}
    for key, forms in samples.items():
        if key[1]:
            usual = torch.stack(max(forms.values(), key=len))
            mean = functional.normalize(usual.mean(0), dim=-1) * usual.norm(dim=-1, keepdim=True).median(0).values
        else:
            mean = rows[:0]
        places[key], rows = (len(rows), len(rows) + len(mean)), torch.cat([rows, mean])
    found = patterns(encoder, examples.mentions)
    return rows, torch.tensor([places[pattern.stream, pattern.mentions[0].stand_in] for pattern in found])


def train(
    encoder: CachedEncoder, examples: Examples, both: Sequence[Pair], steps: int, progress: Progress
) -> tuple[Tokenwise, list[float]]:
    device, kept = encoder.base.device, examples.retain_set
    before, after, padding = (torch.cat([pair.rows(name) for pair in both]) for name in ("before", "after", "padding"))
    causal = functional.cosine_similarity(before[:, 0], before[:, 1]).quantile(0.05) > 0.9999
    context = after if causal else torch.cat([before, after])
    context, padding = (rows[rows[:, 0].any(-1)].to(device) for rows in (context, padding))
    others = torch.cat([sentence.hidden_states for sentence in kept])
    batches = _row_batches(context, padding, others[others.any(-1)].to(device))
    rows, losses = _fit(batches, encoder.normaliser.scale, steps, part(progress, 0, 0.8))

    pooled = None
    if vectors := [
        torch.stack([pair.named.pooled, pair.replaced.pooled])
        for pair in both
        if pair.named.pooled is not None and pair.replaced.pooled is not None
    ]:
        plain = torch.stack([sentence.pooled for sentence in kept if sentence.pooled is not None])
        batches = _pooled_batches(torch.stack(vectors).to(device), plain.to(device))
        pooled, _ = _fit(batches, torch.ones(plain.shape[1]), steps, part(progress, 0.8, 1))
    return Tokenwise(rows, pooled, *_replacements(encoder, examples, both), causal), losses
