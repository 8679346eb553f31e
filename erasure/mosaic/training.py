"""Train an erasure LoRA (Mosaic, section 4.1), against a frozen teacher and among other things."""

import math
from collections.abc import Mapping, Sequence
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
from .lessons import TRAJECTORY_STEPS, Flux, Lesson, encode_scenes, lessons
from .lora import FORMAT, Lora, read_lora, write_lora

_LAYERS = ("transformer.transformer_blocks.{}.attn.add_q_proj", "transformer.transformer_blocks.{}.attn.add_k_proj")
_PUSH = 1.0
"""Equation 1's eta: how far past the replacement the concept is pushed."""
_PAPER_WIDTH = 3072
"""FLUX.1's, at which the paper chose its learning rate."""
_MOST_SCENES = 100
_CHECK_SCENES = 4
_LEAST_MOVED = 0.5


@dataclass(frozen=True)
class LoraSettings:
    steps: int = 200
    rank: int = 8
    learning_rate: float = 1e-3
    width: int = 512
    height: int = 512
    seed: int = 0


def initial_weights(flux: Flux, rank: int, seed: int) -> dict[str, Tensor]:
    """In diffusers' naming, with alpha equal to the rank, which is what every loader assumes of a file without one."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for pattern in _LAYERS:
        for stem, (outputs, inputs) in flux.layer_sizes(pattern).items():
            weights[f"{stem}.lora_A.weight"] = torch.randn(rank, inputs, generator=generator) / rank
            weights[f"{stem}.lora_B.weight"] = torch.zeros(outputs, rank)
    return {key: weight.to(flux.device).requires_grad_() for key, weight in weights.items()}


def erased_velocity(lesson: Lesson) -> Tensor:
    """Equation 1's target, with the scene's replacement where the paper has the empty prompt."""
    return lesson.replaced - _PUSH * (lesson.named - lesson.replaced)


def _optimise(
    flux: Flux, pool: Sequence[Lesson], settings: LoraSettings, rng: Random, progress: Progress
) -> tuple[dict[str, Tensor], list[float]]:
    weights = initial_weights(flux, settings.rank, settings.seed)
    # A step of Adam moves a layer's output in proportion to the root of its width.
    width = next(iter(weights.values())).shape[1]
    optimizer = torch.optim.AdamW(weights.values(), settings.learning_rate * math.sqrt(_PAPER_WIDTH / width))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / settings.steps)))
    losses = []
    with flux.wearing(weights), torch.enable_grad():
        for step in range(settings.steps):
            erase, hold = rng.choice(pool), rng.choice(pool)
            total = 0.0
            for lesson, prompt, target in (
                (erase, erase.scene.named, erased_velocity(erase)),
                (hold, hold.scene.other, hold.other),
            ):
                loss = functional.mse_loss(flux.velocity(lesson.x, lesson.sigma, prompt), target.to(flux.device))
                loss.backward()
                total += loss.item()
            if not math.isfinite(total + float(torch.nn.utils.clip_grad_norm_(weights.values(), 1.0))):
                raise ErasureError(f"the loss is not finite at step {step + 1}. Lower learning_rate, or load in bf16.")
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            losses.append(total)
            progress((step + 1) / settings.steps)
    return {key: weight.detach() for key, weight in weights.items()}, losses


def moved(flux: Flux, weights: Mapping[str, Tensor], unseen: Sequence[Lesson]) -> float:
    """How far the LoRA takes the velocity from the concept towards its replacement: 0 not at all, 1 all the way."""
    done, whole = 0.0, 0.0
    with flux.wearing(weights):
        for lesson in unseen:
            way = lesson.replaced - lesson.named
            done += float(
                ((flux.velocity(lesson.x, lesson.sigma, lesson.scene.named).cpu() - lesson.named) * way).sum()
            )
            whole += float(way.square().sum())
    return done / whole if whole else 0.0


def train_lora(
    concept: Concept, flux: Flux, settings: LoraSettings, progress: Progress
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    rng, shape = Random(settings.seed), flux.latent_shape(settings.width, settings.height)
    count = max(min(math.ceil(settings.steps / TRAJECTORY_STEPS), _MOST_SCENES), 2 * len(concept.aliases))
    scenes = encode_scenes(flux, concept, _CHECK_SCENES + count, rng)
    with flux.loaded():
        tick = ticker(part(progress, 0, 0.3), len(scenes) * TRAJECTORY_STEPS)
        pool = list(lessons(flux, scenes, shape, settings.seed, tick))
        split = count * TRAJECTORY_STEPS
        weights, losses = _optimise(flux, pool[:split], settings, rng, part(progress, 0.3, 1))
        share = moved(flux, weights, pool[split:])
    if not share >= _LEAST_MOVED:
        raise ErasureError(
            f"training did not take: on fresh scenes it goes only {share:.0%} of the way to the replacement, so no "
            "file was written. Raise steps or learning_rate, and make sure that this model draws the concept at all."
        )
    return weights, {"check": {"scenes": _CHECK_SCENES, "moved": round(share, 3)}, "loss": curve(losses)}


def _signature(flux: Flux) -> list[float]:
    prompt = flux.encode("a red kite above an old stone bridge")
    with flux.loaded():
        x = torch.randn(flux.latent_shape(64, 64), generator=torch.Generator().manual_seed(0))
        return (x - flux.velocity(x, torch.tensor(1.0), prompt).cpu()).flatten()[::16].tolist()


def train_loras(
    concepts: Sequence[Concept], flux: Flux, corpus: Corpus, folder: Path, settings: LoraSettings, progress: Progress
) -> tuple[list[Lora], dict[str, Any]]:
    """Train what the folder lacks, writing each LoRA as soon as it has passed its check."""

    def train(record: files.Record, stage: Progress) -> dict[str, Any]:
        concept, rng, tick = record.concept, Random(settings.seed), ticker(part(stage, 0, 0.05), 200)
        mentions = corpus.mentions(concept, rng, tick)
        router = fit_router(
            corpus.empty, mentions, corpus.keep_set(concept, tick) + corpus.near_set(concept, rng, tick)
        )
        try:
            weights, result = train_lora(concept, flux, settings, part(stage, 0.05, 1))
        except ErasureError as error:
            raise ErasureError(f"The LoRA for {concept.name!r}: {error}") from error
        write_lora(folder, record, weights, router)
        return result

    fits = {"model": flux.name, "encoder": corpus.encoder.name}
    signatures = {"text encoder": corpus.signature, "model": _signature(flux)}
    records = [files.Record(FORMAT, concept, asdict(settings), fits, signatures) for concept in concepts]
    paths, report = fill_folder(folder, records, train, progress)
    return [read_lora(path) for path in paths], report
