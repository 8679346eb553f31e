"""T5's own decoder as a witness: can it still read a concept out of the encoder's rows?"""

import torch
from torch import Tensor
from transformers import AutoTokenizer, T5ForConditionalGeneration


class Decoder:
    def __init__(self, repository: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(repository)
        self._model = T5ForConditionalGeneration.from_pretrained(repository).eval()

    @torch.no_grad()
    def reads(self, versions: list[Tensor], before: str, phrase: str) -> list[bool]:
        """For each version of a prompt's rows: led through the words `before` it, does it go on with the phrase?"""
        lead, whole = self._tokenizer([before.strip(), before + phrase], add_special_tokens=False).input_ids
        labels = torch.tensor([whole] * len(versions))
        guesses = self._model(encoder_outputs=(torch.stack(versions),), labels=labels).logits.argmax(-1)
        return (guesses == labels)[:, len(lead) :].all(1).tolist()
