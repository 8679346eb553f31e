"""The methods that a benchmark can compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...mosaic.recipes import AsPublished
from ...mosaic.training import LoraSettings
from ..client import Output
from .stage import Stage

NONE = "none"


@dataclass(frozen=True)
class Training:
    """What to train for a method, in a folder of its own."""

    kind: str
    name: str = "default"
    inputs: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def add(self, stage: Stage, concepts: Output, folder: str) -> None:
        shared = {"clip": stage.clip, "concepts": concepts, "folder": f"{folder}/{self.name}"}
        if self.kind == "mappers":
            stage.add("ErasureTrainMappers", **shared, **self.inputs)
            return
        usual = LoraSettings().inputs()
        for side in ("width", "height"):
            if isinstance(size := stage.canvas.get(side), int):
                usual[side] = min(size, usual[side])
        stage.add("ErasureTrainLoras", model=stage.inputs_of_sampler["model"], **shared, **usual | {**self.inputs})


MAPPERS, LORAS = Training("mappers"), Training("loras")
PAPER_LORAS = Training("loras", "paper", {"recipe": "paper", "steps": AsPublished.STEPS})


@dataclass
class Shelf:
    """Loaders for a stage. It notes what they need to have been trained."""

    stage: Stage
    folder: str
    whole: bool
    """Whether a method that routes gets every concept's file, or only those that the case is about."""
    used: dict[Training, None] = field(default_factory=dict)

    def load(self, training: Training, picked: bool = False) -> Output:
        self.used[training] = None
        inputs = {"name": f"{self.folder}/{training.name}/", "only": self.stage.cells["erased"]}
        inputs |= {"only": ""} if self.whole and not picked else {}
        if training.kind == "mappers":
            return self.stage.add("ErasureMapperLoader", **inputs)
        return self.stage.add("ErasureLoraLoader", strength=1.0, **inputs)


Method = Callable[[Shelf], dict[str, Any]]
"""Gives the sampler's inputs that differ from the workflow's. With loras or mappers, it is the Mosaic sampler."""


def _maproute(shelf: Shelf) -> dict[str, Any]:
    positive = shelf.stage.inputs_of_sampler["positive"]
    return {"positive": shelf.stage.add("ErasureMapRoute", conditioning=positive, mappers=shelf.load(MAPPERS))}


def _mosaic(**inputs: str) -> Method:
    return lambda shelf: {"loras": shelf.load(LORAS), **inputs}


def picked(training: Training) -> Method:
    """As the authors do it: just the targets' LoRAs, each with a branch."""
    return lambda shelf: {"loras": shelf.load(training, True), "branches": "all"}


def merged(method: str, training: Training = LORAS) -> Method:
    def inputs(shelf: Shelf) -> dict[str, Any]:
        stage, loras = shelf.stage, shelf.load(training, True)
        model = stage.inputs_of_sampler["model"]
        return {"model": stage.add("ErasureMergeLoras", model=model, loras=loras, method=method, clip=stage.clip)}

    return inputs


def _nag(shelf: Shelf) -> dict[str, Any]:
    stage = shelf.stage
    model = stage.add("NAGuidance", model=stage.inputs_of_sampler["model"], nag_scale=5.0, nag_alpha=0.5, nag_tau=1.5)
    return {"model": model, "negative": stage.add("CLIPTextEncode", clip=stage.clip, text=stage.cells["erased"])}


METHODS: dict[str, Method] = {
    "maproute": _maproute,
    "mosaic-exact": _mosaic(),
    "mosaic-fast": _mosaic(mode="fast"),
    "maproute+mosaic": lambda shelf: _maproute(shelf) | _mosaic()(shelf),
    "maproute+mosaic-fast": lambda shelf: _maproute(shelf) | _mosaic(mode="fast")(shelf),
    "mosaic-picked": picked(LORAS),
    "mosaic-continuous": _mosaic(mask="continuous"),
    "mosaic-unscaled": _mosaic(mask="unscaled"),
    "mosaic-mappers": lambda shelf: {"mappers": shelf.load(MAPPERS)},
    "sum": merged("sum"),
    "average": merged("average"),
    "mace": merged("mace"),
    "nag": _nag,
    "paper-mosaic": picked(PAPER_LORAS),
    "paper-sum": merged("sum", PAPER_LORAS),
}
