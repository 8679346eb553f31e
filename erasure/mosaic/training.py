"""Train an erasure LoRA for each concept (Mosaic, section 4.1), check its file, and write it."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import torch
from torch import Tensor

from ..concepts.concept import Concept
from ..library import files
from ..library.folder import fill_folder
from ..reporting.errors import ConceptError, ErasureError
from ..reporting.progress import Progress, part, ticker
from ..routing.cached_encoder import CachedEncoder
from ..routing.training import train_router
from ..storage.store import Store
from . import lessons, probing
from .lessons import Lesson, Trajectory
from .lora import FORMAT, Lora, Routing, read_lora, write_lora
from .model import Flux
from .optimisation import optimise
from .recipes import RECIPES, InScenes, Recipe
from .workbench import workbench

_MOST_SCENES = 100
_CHECK_SCENES = 2


@dataclass(frozen=True)
class LoraSettings:
    steps: int = InScenes.STEPS
    rank: int = 8
    learning_rate: float = 1e-3
    width: int = 512
    height: int = 512
    seed: int = 0
    recipe: str = "scenes"

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise ErasureError(f"recipe must be one of {', '.join(RECIPES)}.")

    def inputs(self) -> dict[str, Any]:
        """Those that a workflow must give the training node."""
        return {name: getattr(self, name) for name in ("steps", "rank", "learning_rate", "width", "height")}


def moved(flux: Flux, weights: Mapping[str, Tensor], unseen: Sequence[Lesson]) -> float:
    """How far the LoRA takes the velocity: 0 not at all, 1 to where it is without the concept, and more past that."""
    done, whole = 0.0, 0.0
    with flux.wearing(weights):
        for lesson in unseen:
            way, change = (
                lesson.without - lesson.named,
                flux.velocity(lesson.x, lesson.sigma, lesson.scene.named).cpu() - lesson.named,
            )
            done, whole = done + float((change * way).sum()), whole + float(way.square().sum())
    return done / whole if whole else 0.0


def _usual_effect(flux: Flux, weights: Mapping[str, Tensor], firsts: Sequence[Lesson]) -> float:
    with flux.wearing(weights):
        return median(probing.effect(one.named, flux.look(one.x, one.scene.named)[0]) for one in firsts)


def _trajectories(
    flux: Flux, recipe: Recipe, settings: LoraSettings, bench: Store, progress: Progress
) -> list[Trajectory]:
    shape, tick = (
        flux.latent_shape(settings.width, settings.height),
        ticker(progress, len(recipe.scenes) * lessons.STEPS),
    )
    found = []
    for index, scene in enumerate(recipe.scenes):
        if (parts := bench.get(f"trajectory-{index}")) is None:
            seed = settings.seed * _MOST_SCENES * 5 + index
            parts = vars(lessons.sample(flux, scene, shape, seed, recipe.draws_concept(index), tick))
            bench.put(f"trajectory-{index}", parts)
        found.append(Trajectory(**parts))
    return found


def _train(
    record: files.Record, flux: Flux, encoder: CachedEncoder, folder: Path, bench: Store, progress: Progress
) -> None:
    concept, settings = record.concept, LoraSettings(**record.settings)
    rng = Random(settings.seed)
    trained = train_router(encoder, concept, rng, ticker(part(progress, 0, 0.05), 80))
    router, examples = trained.router, trained.examples
    count = max(min(math.ceil(settings.steps / 6.5), _MOST_SCENES), 2 * len(concept.aliases), 4)
    recipe = RECIPES[settings.recipe](flux, encoder, concept, examples, count + _CHECK_SCENES, rng)
    with flux.loaded():
        trajectories = _trajectories(flux, recipe, settings, bench, part(progress, 0.05, 0.35))
        pools = [*map(lessons.lessons, recipe.scenes, trajectories)]
        pool, unseen = ([lesson for own in some for lesson in own] for some in (pools[:count], pools[count:]))
        weights, curves = optimise(flux, recipe, pool, record.settings, bench, part(progress, 0.35, 1))
        reading = probing.fit_reading(torch.stack([one.features for one in trajectories]))
        routing = Routing(router, reading, _usual_effect(flux, weights, [own[0] for own in pools[-10:]]))
        with tempfile.TemporaryDirectory() as scratch:  # what is checked is the file, and no loader sees it before that
            share = moved(flux, read_lora(write_lora(Path(scratch), record, weights, routing)).tensors, unseen)
    if not share >= recipe.LEAST_MOVED:
        raise ConceptError(
            f"training did not take: on fresh scenes it goes only {share:.0%} of the way to an image without it, so no "
            "file was written. Raise steps or learning_rate, and make sure that this model draws the concept at all."
        )
    check = {"scenes": _CHECK_SCENES, "moved": round(share, 3), **trained.check}
    write_lora(folder, replace(record, results={"check": check, "losses": curves}), weights, routing)


def _signature(flux: Flux) -> list[float]:
    """The model's answer to a fixed probe. A trial step, before any real work, also shows that it can be trained."""
    prompt = flux.encode("a red kite above an old stone bridge")
    with flux.loaded():
        trial = {
            f"{stem}.lora_{half}.weight": torch.zeros(shape, device=flux.device, requires_grad=True)
            for stem, (outputs, inputs) in flux.layer_sizes("transformer.context_embedder").items()
            for half, shape in (("A", (1, inputs)), ("B", (outputs, 1)))
        }
        with flux.wearing(trial), torch.enable_grad():
            x = probing.noise(flux.latent_shape(64, 64))
            (velocity := flux.velocity(x, torch.tensor(1.0), prompt)).sum().backward()
        return (x - velocity.detach().cpu()).flatten()[::16].tolist()


def train_loras(
    concepts: Sequence[Concept],
    flux: Flux,
    encoder: CachedEncoder,
    folder: Path,
    settings: LoraSettings,
    progress: Progress,
) -> tuple[list[Lora], dict[str, Any]]:
    """Train what the folder lacks, writing each LoRA as soon as it has passed its check."""

    def train(record: files.Record, stage: Progress) -> None:
        try:
            with workbench(folder, record) as bench:
                _train(record, flux, encoder, folder, bench, stage)
        except ConceptError as error:
            raise ConceptError(f"The LoRA for {record.concept.name!r}: {error}") from error

    fits = {"model": flux.name, "encoder": encoder.base.name}
    signatures = {files.TEXT_ENCODER: encoder.signature, "model": _signature(flux)}
    records = [files.Record(FORMAT, concept, asdict(settings), fits, signatures) for concept in concepts]
    paths, report = fill_folder(folder, records, train, progress)
    return [read_lora(path) for path in paths], report
