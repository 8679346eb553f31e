"""The FLUX sandbox's training data: encoded prompts, and batches of pictures for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from ..captions import caption, random_scene
from ..models import TEXT_LENGTH
from ..scenes import Scene
from .pictures import Pictures, noised_pictures
from .pooled import train_pooled

_PROMPTS = 40_000
_LONG = 48
# (rows of cells, columns of cells, text length): its share of the training steps, in percent
_FORMATS = {
    (2, 2, TEXT_LENGTH): 68,
    (2, 2, _LONG): 6,
    (2, 3, TEXT_LENGTH): 6,
    (3, 2, TEXT_LENGTH): 5,
    (2, 3, _LONG): 4,
    (1, 1, TEXT_LENGTH): 5,
    (1, 2, TEXT_LENGTH): 3,
    (2, 1, TEXT_LENGTH): 3,
}


@dataclass(frozen=True)
class Text:
    """The host's tokenizers and its T5."""

    tokenize: Callable[[str, int], tuple[list[int], list[int]]]
    """It takes a prompt and a length to pad T5's ids to, and returns T5's ids and CLIP's."""
    encode_t5: Callable[[list[list[int]]], Tensor]
    idle_words: Sequence[str]


@dataclass(frozen=True)
class Batch:
    pictures: Pictures
    tokens: Tensor
    pooled: Tensor
    empty_tokens: Tensor
    empty_pooled: Tensor


class Data:
    def __init__(self, text: Text, rng: Random) -> None:
        self.scenes: list[Scene] = []
        self.starts: dict[tuple[int, int, int], int] = {}
        self.tokens: dict[tuple[int, int, int], Tensor] = {}
        clip_ids = []
        for key, percent in _FORMATS.items():
            rows, columns, length = key
            self.starts[key] = len(self.scenes)
            t5_ids: list[list[int]] = []
            while len(t5_ids) < _PROMPTS * percent // 100:
                scene = random_scene(rng, rows, columns) if t5_ids else Scene(())  # row 0 is the empty prompt
                t5, clip = text.tokenize(caption(scene, rng, text.idle_words) if t5_ids else "", length)
                if len(t5) == length:
                    self.scenes.append(scene)
                    t5_ids.append(t5)
                    clip_ids.append(clip[: _LONG + 8])
            chunks = [text.encode_t5(t5_ids[start : start + 64]).bfloat16() for start in range(0, len(t5_ids), 64)]
            self.tokens[key] = torch.cat(chunks)
        self.pooled_weights, self.pooled = train_pooled(torch.tensor(clip_ids), self.scenes)

    def batch(self, size: int, rng: Random, dropout: bool, mistakes: float = 0.0) -> Batch:
        (key,) = rng.choices(list(_FORMATS), list(_FORMATS.values()))
        rows = torch.randint(1, len(self.tokens[key]), (size,))
        scenes = [self.scenes[self.starts[key] + row] for row in rows.tolist()]
        tokens, pooled = self.tokens[key][rows], self.pooled[self.starts[key] + rows]
        empty_tokens, empty_pooled = self.tokens[key][0], self.pooled[0]

        # As in FLUX, T5 has the last word: the pooled vector decides only where T5's prompt is empty.
        draw = torch.rand(size)
        pooled = torch.where((draw > 0.85)[:, None], pooled.roll(1, 0), pooled)
        pooled[(draw > 0.75) & (draw <= 0.85)] = empty_pooled
        tokens[draw < 0.04] = empty_tokens
        unprompted = (draw > 0.04) & (draw < 0.1) & dropout
        tokens[unprompted], pooled[unprompted] = empty_tokens, empty_pooled

        pictures = noised_pictures(scenes, key[:2], unprompted, mistakes, rng)
        empty = empty_tokens.expand_as(tokens), empty_pooled.expand_as(pooled)
        return Batch(pictures, tokens, pooled, *empty)
