"""The second text encoder: a tiny CLIP whose pooled vector names the things, the place and the style of a prompt."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel

from .. import models
from ..scenes import Scene
from ..vocabulary import PLACES, STYLES, THINGS

_STEPS = 1500
_BATCH = 96


def train_pooled(ids: Tensor, scenes: Sequence[Scene]) -> tuple[dict[str, Tensor], Tensor]:
    """Train the pooled encoder. Return its weights, and its vector for each prompt's token ids."""
    names = [*THINGS, *PLACES, *STYLES]
    labels = torch.tensor([[name in (*scene.things, scene.place, scene.style) for name in names] for scene in scenes])
    encoder = CLIPTextModel(CLIPTextConfig(**models.POOLED))
    head = nn.Linear(encoder.config.hidden_size, len(names))
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_STEPS)
    for _ in range(_STEPS):
        rows = torch.randint(len(ids), (_BATCH,))
        loss = functional.binary_cross_entropy_with_logits(head(encoder(ids[rows]).pooler_output), labels[rows].float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(f"pooled encoder: loss {loss.item():.4f}", flush=True)
    with torch.no_grad():
        vectors = torch.cat([encoder(chunk).pooler_output for chunk in ids.split(512)])
    weights = {f"text_model.{key.removeprefix('text_model.')}": value for key, value in encoder.state_dict().items()}
    weights["text_projection.weight"] = torch.eye(encoder.config.hidden_size)  # the host has one; FLUX never uses it
    return weights, vectors
