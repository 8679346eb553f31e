"""Train the Z-Image sandbox: first on pictures of one or two cells, which are cheap, and then on all sizes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from .. import models
from ..autoencoder import USED_CHANNELS
from ..captions import caption, random_scene
from ..scenes import Scene
from .optimisation import optimise
from .pictures import noised_pictures

Grid = tuple[int, int]
"""A picture's rows and columns of cells."""

_PROMPTS = 26_000
_MOST_TOKENS = 36
_BATCH = 32
_UNPROMPTED = 0.03
"""This share of the steps has the empty prompt, so that the model also works under classifier-free guidance."""
_WHITENING_RIDGE = 0.3


@dataclass(frozen=True)
class Stage:
    steps: int
    grids: Mapping[Grid, int]
    """The share of the steps that each grid gets, in percent."""
    mistakes: float
    """The share of very noisy pictures that start from a wrong layout."""
    horizon: int
    """The step at which the learning rate would reach zero."""


_ALL_SIZES = {(2, 2): 76, (2, 3): 5, (3, 2): 4, (1, 1): 5, (1, 2): 5, (2, 1): 5}
STAGES = (
    Stage(1500, {(1, 1): 40, (1, 2): 30, (2, 1): 30}, mistakes=0.0, horizon=10_000),
    Stage(2000, _ALL_SIZES, mistakes=0.3, horizon=10_000),
    Stage(4500, _ALL_SIZES, mistakes=0.6, horizon=4500),
    Stage(5000, _ALL_SIZES, mistakes=0.6, horizon=5000),
)


@dataclass(frozen=True)
class Text:
    """The host's tokenizer and language model."""

    tokenize: Callable[[str], list[int]]
    encode: Callable[[list[list[int]]], Tensor]
    """From equally long token ids to hidden states [prompts, tokens, width]."""
    idle_words: Sequence[str]


class Data:
    """Encoded prompts, grouped by their number of tokens, since this model has no attention mask for padding."""

    def __init__(self, text: Text, rng: Random) -> None:
        self.scenes: dict[int, list[Scene]] = defaultdict(list)
        ids: dict[int, list[list[int]]] = defaultdict(list)
        for _ in range(_PROMPTS):
            (grid,) = rng.choices([(2, 2), (2, 3), (1, 2)], [85, 5, 10])
            scene = random_scene(rng, *grid)
            tokens = text.tokenize(caption(scene, rng, text.idle_words))
            if len(tokens) <= _MOST_TOKENS:
                self.scenes[len(tokens)].append(scene)
                ids[len(tokens)].append(tokens)
        self.hidden_states = {
            length: torch.cat([text.encode(own[start : start + 64]) for start in range(0, len(own), 64)])
            for length, own in ids.items()
        }
        self.empty = text.encode([text.tokenize("")])

    def fitting(self, grid: Grid) -> dict[int, list[int]]:
        """For each length, list the prompts whose scenes have room on the grid."""

        def fits(scene: Scene) -> bool:
            return grid == (2, 2) if scene.close_up else len(scene.things) <= grid[0] * grid[1]

        return {length: [row for row, one in enumerate(own) if fits(one)] for length, own in self.scenes.items()}


class Whitened(nn.Module):
    """The text's first layer while it trains. A few huge channels of the language model would otherwise slow it."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, data: Data) -> None:
        super().__init__()
        words = torch.cat([own[:300, 3:].flatten(0, 1) for own in data.hidden_states.values()])
        words = functional.rms_norm(words, words.shape[1:])
        variances, axes = torch.linalg.eigh(words.T.cov())
        self.register_buffer("mean", words.mean(0))
        self.register_buffer("whitening", axes.T / (variances + _WHITENING_RIDGE * variances.mean()).sqrt()[:, None])
        self.linear = nn.Linear(words.shape[1], models.Z_IMAGE["dim"])
        nn.init.normal_(self.linear.weight, std=words.shape[1] ** -0.5)

    def stock_weights(self) -> dict[str, Tensor]:
        """Return the same function as weights of the host's own layer, which is an RMSNorm and a Linear."""
        weight = self.linear.weight @ self.whitening
        bias = self.linear.bias - weight @ self.mean
        return {"0.weight": torch.ones_like(self.mean), "1.weight": weight, "1.bias": bias}

    def forward(self, hidden_states: Tensor) -> Tensor:
        weights = self.stock_weights()
        normalised = functional.rms_norm(hidden_states, self.mean.shape, eps=1e-5)
        return functional.linear(normalised, weights["1.weight"], weights["1.bias"])


def initialise(model: nn.Module, data: Data) -> None:
    """Start every block close to the identity, with half of its heads looking at neighbouring tokens."""
    width = models.Z_IMAGE["dim"]
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if any(part in name for part in ("adaLN_modulation", "final_layer.linear", "pad_token")):
                parameter.zero_()
            elif name.endswith("qkv.weight"):
                # Under RoPE, a head whose keys equal its queries looks at its own token and the tokens beside it.
                parameter[width : width + width // 2] = parameter[: width // 2]
            elif name.endswith(("q_norm.weight", "k_norm.weight")):
                parameter.fill_(1.2)
            elif name.endswith("norm2.weight"):
                parameter.fill_(0.3)
        patches = model.get_parameter("x_embedder.weight").view(width, 4, -1)
        patches[..., USED_CHANNELS:] = 0
        model.get_parameter("x_embedder.bias").normal_(std=0.4)
    model.cap_embedder = Whitened(data)


def train_stage(model: nn.Module, data: Data, stage: Stage, rng: Random) -> None:
    fitting = {grid: data.fitting(grid) for grid in stage.grids}

    def loss() -> Tensor:
        (grid,) = rng.choices(list(stage.grids), list(stage.grids.values()))
        (length,) = rng.choices(list(fitting[grid]), [len(rows) for rows in fitting[grid].values()])
        rows = rng.choices(fitting[grid][length], k=_BATCH)
        unprompted = rng.random() < _UNPROMPTED
        text = data.empty.expand(_BATCH, -1, -1) if unprompted else data.hidden_states[length][rows]
        scenes = [data.scenes[length][row] for row in rows]
        pictures = noised_pictures(scenes, grid, torch.full((_BATCH,), unprompted), stage.mistakes, rng)
        velocity = model(pictures.noisy, pictures.sigma.flatten(), text, text.shape[1], transformer_options={})
        return functional.mse_loss(velocity, pictures.velocity_towards(pictures.clean))

    optimise(model, loss, stage.steps, 3e-3, stage.horizon)


def save(model: nn.Module, folder: Path) -> None:
    first_layer = model.cap_embedder
    assert isinstance(first_layer, Whitened)
    weights = {key: value for key, value in model.state_dict().items() if not key.startswith("cap_embedder.")}
    weights |= {f"cap_embedder.{key}": value.detach() for key, value in first_layer.stock_weights().items()}
    folder.mkdir(parents=True, exist_ok=True)
    save_file({key: value.half().contiguous() for key, value in weights.items()}, folder / models.Z_IMAGE_FILE)


def train(model: nn.Module, text: Text, folder: Path) -> None:
    """Train the model from nothing, and write its weights into `folder`."""
    rng = Random(0)
    data = Data(text, rng)
    initialise(model, data)
    for stage in STAGES:
        train_stage(model, data, stage, rng)
    save(model, folder)
