"""A language model that writes scenes, and names what else is in them."""

import re
from collections.abc import Sequence
from random import Random

import torch

from ...concepts import words
from ...concepts.concept import naming
from ...reporting.errors import ErasureError

_SCENE = "Write one short sentence that describes a picture with {names}. Use those exact words. {hint}"
_SCENES = (
    ("otter and bicycle", "Set it by a river.", "An otter sniffs at a bicycle that leans on a willow by the river."),
    ("queen and teapot", "Add a cat.", "A queen pours from a teapot in a garden while a cat sleeps."),
)
_NOUNS = "List the things that can be seen in this picture, with commas between them: {}"
_LISTS = ("otter, bicycle, willow, river", "queen, teapot, garden, cat")


class Writer:
    """Small models need the worked examples; large ones are not harmed by them."""

    def __init__(self, model: str) -> None:
        import transformers

        try:
            self._chat = transformers.pipeline("text-generation", model, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ErasureError(f"The language model {model} cannot be loaded: {error}") from error
        if not (tokenizer := self._chat.tokenizer).chat_template:
            raise ErasureError(f"{model} has no chat template. Name an instruction-tuned model.")
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        transformers.logging.set_verbosity_error()

    def _answers(self, examples: Sequence[tuple[str, str]], questions: Sequence[str], **options: object) -> list[str]:
        start = [
            {"role": role, "content": text}
            for example in examples
            for role, text in zip(("user", "assistant"), example, strict=True)
        ]
        chats = [[*start, {"role": "user", "content": question}] for question in questions]
        replies = self._chat(chats, batch_size=16, max_new_tokens=60, **options) if chats else []
        return [reply[0]["generated_text"][-1]["content"].strip().partition("\n")[0].strip('" ') for reply in replies]

    def scenes(self, names: Sequence[str], count: int, hints: Sequence[str], rng: Random) -> list[str]:
        """Those of `count` attempts that hold every name. `hints` are other things to put into them."""
        torch.manual_seed(rng.getrandbits(32))
        examples = [(_SCENE.format(names=own, hint=hint), scene) for own, hint, scene in _SCENES]
        questions = [
            _SCENE.format(names=" and ".join(rng.sample(names, len(names))), hint=f"Add a {rng.choice(hints)}.")
            for hints in [hints or words.SUBJECTS] * count
        ]
        texts = self._answers(examples, questions, do_sample=True, temperature=0.8)
        first = (re.split(r"(?<=[a-z]{3}[.!])\s", text)[0] for text in texts)
        return [text for text in first if all(naming([name]).search(text.casefold()) for name in names)]

    def nouns(self, scenes: Sequence[str], names: Sequence[str]) -> list[list[str]]:
        """Only words that the scene really has, and that are no part of a target."""
        examples = [(_NOUNS.format(scene), nouns) for (_, _, scene), nouns in zip(_SCENES, _LISTS, strict=True)]
        targets, found = naming(word for name in names for word in name.split()), []
        for scene, text in zip(
            scenes, self._answers(examples, [*map(_NOUNS.format, scenes)], do_sample=False), strict=True
        ):
            nouns = (re.sub(r"^(and )?(an? |the )?", "", part.strip(" .").casefold()) for part in text.split(","))
            real = (noun for noun in nouns if noun and naming([noun]).search(scene.casefold()))
            found.append([*dict.fromkeys(noun for noun in real if not targets.search(noun))])
        return found
