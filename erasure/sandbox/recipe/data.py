"""Encoded prompts, and batches of freshly painted and noised pictures for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from ..autoencoder import pack
from ..captions import caption, random_scene
from ..models import TEXT_LENGTH
from ..scenes import Scene, paint, random_backdrop
from ..vocabulary import THINGS
from .pooled import train_pooled
from .posterior import posterior_mean

_PROMPTS = 40_000
_LONG = 48
_MENDED_ABOVE = 0.72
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
    """A prompt and a length to pad T5's ids to; gives T5's ids and CLIP's."""
    encode_t5: Callable[[list[list[int]]], Tensor]
    idle_words: Sequence[str]


@dataclass(frozen=True)
class Batch:
    noisy: Tensor
    sigma: Tensor
    clean: Tensor
    tokens: Tensor
    pooled: Tensor
    empty_tokens: Tensor
    empty_pooled: Tensor


def _mistaken(scene: Scene, cells: int, rng: Random) -> Scene:
    """The scene as a sampler gets it wrong: a thing is missing, or there twice, or was never asked for."""
    things = rng.sample(scene.things, len(scene.things))
    if things and (len(things) == cells or rng.random() < 0.7):
        things.pop()
    if rng.random() < 0.75:
        things.append(rng.choice(things if things and rng.random() < 0.7 else list(THINGS)))
    return replace(scene, things=tuple(things))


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

        backgrounds = [random_backdrop(scene, rng, *key[:2]) for scene in scenes]
        pictures = torch.stack([paint(*pair, rng) for pair in zip(scenes, backgrounds, strict=True)]) * 2 - 1
        even = (torch.randperm(size) + torch.rand(size)) / size
        sigma = (4.5 * even / (1 + 3.5 * even)).clamp(0.03, 1).view(-1, 1, 1, 1)  # half of them above 0.82
        for index, scene in enumerate(scenes):
            # Noised true pictures never show a wrong layout, so from them alone the model cannot learn to mend one.
            mendable = sigma[index] > _MENDED_ABOVE and not (scene.close_up or unprompted[index])
            if mistakes and mendable and rng.random() < mistakes:
                wrong = paint(_mistaken(scene, key[0] * key[1], rng), backgrounds[index], rng)
                pictures[index].lerp_(wrong * 2 - 1, rng.uniform(0.6, 1))
        noisy = (1 - sigma) * pictures + sigma * torch.randn_like(pictures)
        mean = posterior_mean(noisy, sigma, torch.stack(backgrounds) * 2 - 1, scenes)
        clean = torch.where(torch.tensor([scene.close_up for scene in scenes]).view(-1, 1, 1, 1), pictures, mean)
        empty = empty_tokens.expand_as(tokens), empty_pooled.expand_as(pooled)
        return Batch(pack(noisy), sigma, pack(clean), tokens, pooled, *empty)
