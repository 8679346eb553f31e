"""A vision-language model as the judge, with reference images (Mosaic, appendix B)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import ImageOps
from torch import Tensor

from .judge import Finding, Subject, Verdict
from .references import References, to_pillow, to_tensor
from .settings import JudgeSettings

_WORDS: dict[str, Verdict] = {"yes": "present", "no": "absent"}


def question(subject: Subject, references: int) -> str:
    """Word the question. The paper's judge is told to say "absent" in doubt, but this one may say "unsure"."""
    name, *aliases = subject
    if aliases:
        name += f" (also called {', '.join(aliases)})"
    opening, image = "", "this image"
    if references:
        opening, image = f"Every image but the last is an example of {name}. ", "the last image"
    return f"{opening}Can {name} be seen anywhere in {image}, even in part? Answer in one word: yes, no or unsure."


def verdict(answer: str) -> Verdict:
    """Return the verdict that an answer gives. Only a plain yes or no counts: "no idea" is not "no"."""
    first = re.match(r"\W*(yes|no)\s*([^\w\s]|$)", answer.rpartition("</think>")[2].casefold())
    return _WORDS[first[1]] if first else "unsure"


@dataclass(frozen=True, eq=False)
class VlmJudge:
    ask: Callable[[str, Tensor], str]
    """Returns the model's answer to a question about a batch of images."""
    references: References
    name: str = "vision-language model"

    def missing_requirement(self, subject: Subject) -> str:
        return ""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        side = min(JudgeSettings.vlm_side, max(image.shape))
        size = ImageOps.contain(to_pillow(image), (side, side)).size
        findings = []
        for subject in subjects:
            photos = self.references.of(subject, JudgeSettings.vlm_references)
            batch = torch.stack([to_tensor(ImageOps.pad(to_pillow(one), size)) for one in (*photos, image)])
            findings.append(Finding(verdict(self.ask(question(subject, len(photos)), batch))))
        return findings
