"""Workflows on the sandbox, as the demo, the tests and the benchmarks build them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..mosaic.training import LoraSettings
from ..sandbox import judge, models
from ..sandbox.vocabulary import STYLES, THINGS
from .client import Graph, Output


def read_picture(image: Image.Image) -> judge.Reading:
    return judge.read(torch.from_numpy(np.array(image.convert("RGB"))) / 255)


def _concept(name: str) -> dict[str, str]:
    """What a user would type into ErasureConcept for one of the sandbox's things or styles."""
    if name in STYLES:
        return {"name": name, "kind": "style"}
    thing = THINGS[name]
    lists = {"aliases": "\n".join(thing.aliases), "keep": thing.neighbour}
    return {"name": name, "kind": thing.kind, "replacement": thing.replacement, **lists}


class Studio(Graph):
    """A graph on one of the sandboxes, "FLUX" or "Z-Image". Keyword arguments override the added nodes' inputs."""

    def __init__(self, sandbox: str = "FLUX") -> None:
        super().__init__()
        choice = {} if sandbox == "FLUX" else {"sandbox": sandbox}
        self.model = self.add("ErasureSandboxLoader", **choice)
        self.clip, self.vae = self.model(1), self.model(2)

    def concepts(self, names: Iterable[str]) -> Output:
        return self.chain("ErasureConcept", "concepts", map(_concept, names))

    def train_mappers(self, concepts: Output, folder: str, **inputs: Any) -> Output:
        return self.add("ErasureTrainMappers", **{"clip": self.clip, "concepts": concepts, "folder": folder} | inputs)

    def train_loras(self, concepts: Output, folder: str, **inputs: Any) -> Output:
        usual = LoraSettings(width=models.IMAGE_SIZE, height=models.IMAGE_SIZE).inputs()
        wires = {"model": self.model, "clip": self.clip, "concepts": concepts}
        return self.add("ErasureTrainLoras", folder=folder, **usual | wires | inputs)

    def mappers(self, name: str, **inputs: Any) -> Output:
        return self.add("ErasureMapperLoader", name=name, **inputs)

    def loras(self, *names: str, strength: float = 1.0) -> Output:
        return self.chain("ErasureLoraLoader", "loras", ({"name": name, "strength": strength} for name in names))

    def encode(self, text: str) -> Output:
        return self.add("CLIPTextEncode", clip=self.clip, text=text)

    def map_route(self, conditioning: Output, mappers: Output, **inputs: Any) -> Output:
        return self.add("ErasureMapRoute", conditioning=conditioning, mappers=mappers, **inputs)

    def canvas(self, images: int = 1, width: int = models.IMAGE_SIZE, height: int = models.IMAGE_SIZE) -> Output:
        return self.add("EmptySD3LatentImage", width=width, height=height, batch_size=images)

    def sample(self, positive: Output, **inputs: Any) -> Output:
        """KSampler, or with `loras` or `mappers` the Mosaic sampler."""
        defaults = {"seed": 0, "steps": 28, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
        inputs = {"model": self.model, "positive": positive, **defaults, **inputs}
        inputs["negative"] = inputs.get("negative") or self.add("ConditioningZeroOut", conditioning=positive)
        inputs["latent_image"] = inputs.get("latent_image") or self.canvas()
        return self.add("ErasureMosaicSampler" if inputs.keys() & {"loras", "mappers"} else "KSampler", **inputs)

    def picture(self, latent: Output, title: str = "") -> Output:
        return self.add("PreviewImage", title, images=self.add("VAEDecode", samples=latent, vae=self.vae))

    def masks(self, sampler: Output) -> Output:
        return self.add("PreviewImage", "Masks", images=self.add("MaskToImage", mask=sampler(1)))
