"""Train a Mapper for each concept, check it, and write it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import torch

from ..concepts.concept import Concept
from ..library import files
from ..library.folder import curve, fill_folder
from ..reporting.errors import ErasureError
from ..reporting.progress import Progress, part, ticker
from ..routing.cached_encoder import CachedEncoder
from ..routing.examples import gather
from ..routing.fitting import fit_router
from ..storage.digests import text_digest
from . import paper, tokenwise
from .check import check, fresh_sentences, limits
from .mapper import PAPER, Mapper, Tokenwise
from .mapper_file import FORMAT, read_mapper, write_mapper
from .pairs import pairs

METHODS = {"tokenwise": tokenwise.STEPS, PAPER: paper.STEPS}
"""With the steps that each takes by default."""


@dataclass(frozen=True)
class MapperSettings:
    method: str = "tokenwise"
    steps: int = 0
    """0 is the method's own number."""
    seed: int = 0
    keep: tuple[str, ...] = ()
    """The entries of the user's keep file."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ErasureError(f"method must be one of {', '.join(METHODS)}.")

    def recorded(self) -> dict[str, Any]:
        steps = self.steps or METHODS[self.method]
        return {"method": self.method, "steps": steps, "seed": self.seed, "keep_file": text_digest(self.keep)}


def train_mapper(
    record: files.Record, encoder: CachedEncoder, keep: Sequence[str], progress: Progress
) -> tuple[Mapper, dict[str, Any]]:
    concept, settings = record.concept, record.settings
    rng, tick = Random(settings["seed"]), ticker(part(progress, 0, 0.7), 120)
    examples = gather(encoder, concept, rng, tick, keep)
    both = [] if settings["method"] == PAPER else pairs(encoder, examples.mentions, tick)
    weights: Tokenwise | torch.nn.Module
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(settings["seed"])
        if both:
            weights, losses = tokenwise.train(encoder, examples, both, settings["steps"], part(progress, 0.7, 1))
        else:
            weights, losses = paper.train(encoder, concept, keep, settings["steps"], rng, part(progress, 0.7, 1))
    result = {"lookalikes": examples.lookalikes, "losses": {"mapping": curve(losses)}}
    return Mapper(concept, "just trained", lambda: weights, fit_router(encoder, examples), record), result


def records(concepts: Sequence[Concept], encoder: CachedEncoder, settings: MapperSettings) -> list[files.Record]:
    fits = {"encoder": encoder.base.name, "width": encoder.empty.shape[1]}
    shared = settings.recorded(), fits, {files.TEXT_ENCODER: encoder.signature}
    return [files.Record(FORMAT, concept, *shared) for concept in concepts]


def train_mappers(
    concepts: Sequence[Concept], encoder: CachedEncoder, folder: Path, settings: MapperSettings, progress: Progress
) -> tuple[list[Mapper], dict[str, Any]]:
    """Train what the folder lacks, writing each Mapper as soon as it has passed its check."""

    def train(record: files.Record, stage: Progress) -> None:
        mapper, result = train_mapper(record, encoder, settings.keep, stage)
        tried = fresh_sentences(record.concept)
        checked = check(mapper, encoder, tried, lambda: stage(1))
        checked.require_passed(mapper, "Training did not take, so no file was written. Try more steps, or give scenes.")
        result["check"] = asdict(checked) | limits(mapper, encoder)
        assert mapper.router
        write_mapper(folder, replace(record, sentences=tried, results=result), mapper.router, mapper.weights())

    paths, report = fill_folder(folder, records(concepts, encoder, settings), train, progress)
    return [read_mapper(path) for path in paths], report
