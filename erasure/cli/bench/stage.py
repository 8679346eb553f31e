"""The user's text-to-image workflow, as something to add samplers, judges and trainers to."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from ...concepts.concept import Concept
from ...reporting.errors import ErasureError
from ..batch.workflow import PROMPT, Input, Workflow, is_link
from ..client import Output

CELLS = ("erased", "targets", "keep")


class Stage(Workflow):
    """Without its own sampler and outputs. What differs between cases is in nodes titled by `CELLS`."""

    def __init__(self, workflow: Workflow) -> None:
        super().__init__(deepcopy(workflow.nodes))
        samplers = self.samplers()
        links = {one: self[one][0] for one in self.inputs() if is_link(self[one])}
        decoders = [one.node for one, node in links.items() if one.name == "samples" and node in samplers]
        plain = [self.nodes[node]["class_type"] for node in samplers] == ["KSampler"] and len(decoders) == 1
        if not plain or any(Input(samplers[0], name) not in links for name in ("model", "latent_image")):
            raise ErasureError("The workflow must be plain text to image, with one KSampler and one VAE Decode.")
        self.targets(PROMPT)
        self.clip = self[Input(next(self.encoders()), "clip")]
        self.inputs_of_sampler, self._decoder = self.nodes[samplers[0]]["inputs"], self.nodes[decoders[0]]
        self.nodes = {key: self.nodes[key] for key in sorted(self._upstream(self._decoder) - {*samplers})}
        self.canvas = self.nodes[self.inputs_of_sampler["latent_image"][0]]["inputs"]
        if "batch_size" in self.canvas:
            self.canvas["batch_size"] = 1
        self.cells = {name: self.add("PrimitiveStringMultiline", f"case {name}", value="") for name in CELLS}

    def _upstream(self, node: dict[str, Any]) -> set[str]:
        found: set[str] = set()
        ahead = [node]
        while ahead:
            new = {link[0] for link in ahead.pop()["inputs"].values() if is_link(link)} - found
            found, ahead = found | new, ahead + [self.nodes[key] for key in new]
        return found

    def sample(self, class_type: str = "KSampler", title: str = "", /, **inputs: Any) -> Output:
        return self.add(class_type, title, **self.inputs_of_sampler | inputs)

    def picture(self, latent: Output) -> Output:
        """Saved. A row's files come in the order of these calls."""
        image = self.add(self._decoder["class_type"], **self._decoder["inputs"] | {"samples": latent})
        self.add("SaveImage", images=image, filename_prefix="erasure/bench")
        return image

    def judge(self, spec: str, references: str = "") -> Output:
        match spec.split(":", 1):
            case ["sandbox"]:
                return self.add("ErasureSandboxJudge")
            case ["vlm", file]:
                clip = self.add("CLIPLoader", clip_name=file, type="stable_diffusion")
                return self.add("ErasureVlmJudge", clip=clip, references=references)
            case ["model", folder]:
                return self.add("ErasureModelJudge", name=folder)
            case ["likeness", folder]:
                return self.add("ErasureLikenessJudge", name=folder, references=references or "references")
        raise ErasureError(f"The judge {spec!r} is unknown. Give sandbox, vlm:FILE, model:FOLDER or likeness:FOLDER.")

    def audit(self, title: str, judge: Output, after: Output, **inputs: Any) -> None:
        cells = {"names": self.cells["targets"], "keep": self.cells["keep"]}
        self.add("ErasureAudit", title, after=after, judge=judge, **cells, **inputs)

    def concepts(self, concepts: Sequence[Concept]) -> Output:
        rows = (
            {key: "\n".join(value) if isinstance(value, tuple) else value for key, value in asdict(concept).items()}
            for concept in concepts
        )
        return self.chain("ErasureConcept", "concepts", rows)


def cells(prompt: str, seed: int, **lists: Sequence[str]) -> dict[str, Any]:
    """A row of a batch on a stage."""
    return {"prompt": prompt, "seed": seed} | {f"case {name}.value": "\n".join(one) for name, one in lists.items()}
