"""A vision-language model as the judge, with reference images (Mosaic, appendix B)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from .judge import Finding, Subject, Verdict
from .references import References, to_pillow

_REFERENCES = 3
_SIDE = 672
_WORDS: dict[str, Verdict] = {"yes": "present", "no": "absent"}


def question(subject: Subject, references: int) -> str:
    """The paper's judge is told to say "absent" when in doubt. This one may say that it does not know."""
    name = subject[0] + (f" (also called {', '.join(subject[1:])})" if subject[1:] else "")
    examples = f"Every image but the last is an example of {name}. " * bool(references)
    image = "the last image" if references else "this image"
    return f"{examples}Can {name} be seen anywhere in {image}, even in part? Answer in one word: yes, no or unsure."


def verdict(answer: str) -> Verdict:
    """Only a plain answer counts: "no idea" is not "no"."""
    first = re.match(r"\W*(yes|no)\s*([^\w\s]|$)", answer.rpartition("</think>")[2].casefold())
    return _WORDS[first[1]] if first else "unsure"


@dataclass(frozen=True, eq=False)
class VlmJudge:
    ask: Callable[[str, Tensor], str]
    """A question about a batch of images, to its answer."""
    references: References
    name: str = "vision-language model"

    def lacks(self, subject: Subject) -> str:
        return ""

    def look(self, image: Tensor, subjects: Sequence[Subject]) -> list[Finding]:
        size = ImageOps.contain(to_pillow(image), (min(_SIDE, max(image.shape)),) * 2).size
        findings = []
        for subject in subjects:
            shown = [*self.references.of(subject, _REFERENCES), image]
            batch = torch.from_numpy(np.stack([np.array(ImageOps.pad(to_pillow(one), size)) for one in shown])) / 255
            findings.append(Finding(verdict(self.ask(question(subject, len(shown) - 1), batch))))
        return findings
