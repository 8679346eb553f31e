"""Train a Mapper: map the concept to its replacement, keep everything else (MapRoute, equations 3 to 6)."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import files
from ..concepts.concept import Concept
from ..concepts.examples import Corpus
from ..concepts.router import fit_router
from ..errors import ErasureError
from ..library import curve, fill_folder
from ..progress import Progress, part, ticker
from .check import check
from .mapper import FORMAT, Mapper, Networks, read_mapper, write_mapper
from .network import Network
from .pairs import Pair, pairs

_LEARNING_RATE = 2e-3
_HIDDEN = 256
_POOLED_HIDDEN = 128
_CHECK_SENTENCES = 8

_Batch = tuple[Tensor, Tensor, Tensor]
"""Rows, their marks, and what they should become."""


@dataclass(frozen=True)
class MapperSettings:
    steps: int = 800
    seed: int = 0


def _pick(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]


def _row_batches(examples: Sequence[Pair], kept: Tensor) -> Callable[[], _Batch]:
    both = torch.cat([torch.stack([pair.source, pair.target], 1) for pair in examples])
    marks, padding = torch.cat([pair.marks for pair in examples]), torch.cat([pair.padding for pair in examples])
    own, context = both[marks], both[~marks & ~padding]
    # Context and padding hold much of the concept. Padding has most of the rows, so each kind gets a fixed share.
    context = context if len(context) else both[~marks]
    filler = both[padding] if padding.any() else context

    def batch() -> _Batch:
        trace = _pick(context, 48).diff(dim=1)[:, 0]  # laid over other words, it teaches contexts never encoded
        words, plain = _pick(kept, 48), _pick(kept, 48)
        drawn = torch.cat([_pick(own, 48), _pick(context, 72), _pick(filler, 40)])
        source, target = torch.cat([drawn[:, 0], words - trace, plain]), torch.cat([drawn[:, 1], words, plain])
        source[:48] += 0.5 * torch.rand(48, 1) * (_pick(kept, 48) - _pick(kept, 48))
        return source, torch.arange(len(source)) < 48, target

    return batch


def _pooled_batches(examples: Sequence[tuple[Tensor, Tensor]], kept: Tensor) -> Callable[[], _Batch]:
    both = torch.stack([torch.stack(pair) for pair in examples])

    def batch() -> _Batch:
        # A sentence gives one vector only, so scenes are varied by adding the difference of two others.
        drawn = _pick(both, 64) + (torch.rand(64, 1) * (_pick(kept, 64) - _pick(kept, 64)))[:, None]
        plain = _pick(kept, 16)
        return torch.cat([drawn[:, 0], plain]), torch.zeros(80, dtype=torch.bool), torch.cat([drawn[:, 1], plain])

    return batch


def _fit(batch: Callable[[], _Batch], hidden: int, steps: int, progress: Progress) -> tuple[Network, list[float]]:
    target = batch()[2]
    network = Network(target.shape[1], hidden, float(target.square().mean(1).sqrt().median()) or 1.0)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, steps, pct_start=0.1, cycle_momentum=False
    )
    losses = []
    for step in range(steps):
        source, marks, target = batch()
        loss = functional.mse_loss(network(source, marks), target) / network.scale**2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        progress((step + 1) / steps)
    return network.half().float().requires_grad_(False), losses  # rounded as the file will round it


def train_mapper(
    concept: Concept, corpus: Corpus, settings: MapperSettings, progress: Progress
) -> tuple[Mapper, list[float]]:
    rng, tick = Random(settings.seed), ticker(part(progress, 0, 0.6), 250)
    mentions = corpus.mentions(concept, rng, tick)
    examples = pairs(corpus, mentions, tick)
    keep, near = corpus.keep_set(concept, tick), corpus.near_set(concept, rng, tick)
    if not all(pair.source.isfinite().all() for pair in examples):
        raise ErasureError("The text encoder's output is not finite. Load it in a higher precision.")
    router = fit_router(corpus.empty, mentions, keep + near)

    kept = keep + near * 3
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(settings.seed)
        batches = _row_batches(examples, torch.cat([sentence.rows for sentence in kept]))
        rows, losses = _fit(batches, _HIDDEN, settings.steps, part(progress, 0.6, 0.9))
        pooled = None
        if vectors := [pair.pooled for pair in examples if pair.pooled]:
            others = torch.stack([sentence.pooled for sentence in kept if sentence.pooled is not None])
            pooled, _ = _fit(_pooled_batches(vectors, others), _POOLED_HIDDEN, settings.steps, part(progress, 0.9, 1))
    return Mapper(concept, "just trained", router, lambda: Networks(rows, pooled)), losses


def train_mappers(
    concepts: Sequence[Concept], corpus: Corpus, folder: Path, settings: MapperSettings, progress: Progress
) -> tuple[list[Mapper], dict[str, Any]]:
    """Train what the folder lacks, writing each Mapper as soon as it has passed its check."""

    def train(record: files.Record, stage: Progress) -> dict[str, Any]:
        mapper, losses = train_mapper(record.concept, corpus, settings, stage)
        checked = check(mapper, corpus, max(_CHECK_SENTENCES, len(record.concept.names)), lambda: stage(1))
        checked.require_passed(mapper, "Training did not take, so no file was written. Try more steps, or give scenes.")
        write_mapper(folder, record, mapper)
        return {"check": asdict(checked), "loss": curve(losses)}

    fits = {"encoder": corpus.encoder.name, "width": corpus.empty.shape[1]}
    signatures = {"text encoder": corpus.signature}
    records = [files.Record(FORMAT, concept, asdict(settings), fits, signatures) for concept in concepts]
    paths, report = fill_folder(folder, records, train, progress)
    return [read_mapper(path) for path in paths], report
