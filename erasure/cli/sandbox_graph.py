"""Graphs on the sandbox, as the demo, the tests and the benchmarks build them."""

from collections.abc import Iterable

from PIL import Image

from ..audit.references import to_tensor
from ..sandbox import judge, models
from ..sandbox.vocabulary import STYLES, THINGS
from .builder import GraphBuilder
from .graph import Output


def read_picture(image: Image.Image) -> judge.Detection:
    """Return what the sandbox's exact judge sees in an image."""
    return judge.read(to_tensor(image.convert("RGB")))


def _concept_inputs(name: str) -> dict[str, str]:
    """Return what a user would type into the Concept to Erase node for one of the sandbox's things or styles."""
    if name in STYLES:
        return {"name": name, "kind": "style"}
    thing = THINGS[name]
    lists = {"aliases": "\n".join(thing.aliases), "keep": thing.neighbour}
    return {"name": name, "kind": thing.kind, "replacement": thing.replacement, **lists}


class SandboxGraph(GraphBuilder):
    """A graph whose model is one of the sandboxes, "FLUX" or "Z-Image"."""

    def __init__(self, sandbox: str = "FLUX") -> None:
        super().__init__()
        choice = {} if sandbox == "FLUX" else {"sandbox": sandbox}
        self.model = self.add("ErasureSandboxLoader", **choice)
        self.clip, self.vae = self.model(1), self.model(2)
        self.image_size = models.IMAGE_SIZE, models.IMAGE_SIZE

    def concepts(self, names: Iterable[str]) -> Output:
        """Add a concept node for each of those things or styles of the sandbox."""
        return self.concept_chain(map(_concept_inputs, names))
