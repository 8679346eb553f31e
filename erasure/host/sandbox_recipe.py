"""Gives the sandbox's recipe ComfyUI's FLUX class and text encoders, with no server. Run by `python dev.py sandbox`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from comfy.cli_args import args
from torch import Tensor, nn

from ..sandbox import models
from ..sandbox.recipe.data import Text
from ..sandbox.recipe.flow import train
from ..sandbox.vocabulary import PLACES, STYLES, THINGS

args.cpu = True  # read when comfy.model_management is first imported


def _attention(_stock: Any, q: Tensor, k: Tensor, v: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    """On a CPU and sequences this short, plain products train several times faster than the fused kernel."""
    return ((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    def on_copies(*streams: Tensor, **named: Any) -> Any:
        named |= {name: named[name].clone() for name in ("img", "txt") if name in named}
        named["transformer_options"] = {"optimized_attention_override": _attention}
        return forward(*(stream.clone() for stream in streams), **named)

    compiled = torch.compile(on_copies, dynamic=False, fullgraph=True, options={"pattern_matcher": False})

    def block(*streams: Tensor, transformer_options: Any, **named: Any) -> Any:
        return (compiled if torch.is_grad_enabled() else on_copies)(*streams, **named)

    return block


def new_flux() -> nn.Module:
    import comfy.model_management
    from comfy.ldm.flux.model import Flux

    comfy.model_management.in_training = True
    flux = Flux(operations=nn, **models.FLUX)
    for module in flux.modules():
        if isinstance(module, nn.LayerNorm):  # the blocks go on to change its input in place
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].clone())
    for block in (*flux.double_blocks, *flux.single_blocks):
        block.forward = _compiled(block.forward)
    torch._dynamo.config.recompile_limit = 64
    return flux


def host_text(t5_file: Path) -> Text:
    from .sandbox import load_clip

    clip = load_clip(t5_file)

    def tokenize(prompt: str, length: int) -> tuple[list[int], list[int]]:
        tokens = clip.tokenize(prompt, tokenizer_options={"t5xxl_min_length": length})
        return [token for token, _ in tokens["t5xxl"][0]], [token for token, _ in tokens["l"][0]]

    def encode_t5(ids: list[list[int]]) -> Tensor:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return clip.cond_stage_model.t5xxl.encode(ids)[0]

    known = repr((THINGS, PLACES, list(STYLES))).lower()
    vocabulary = clip.tokenizer.clip_l.inv_vocab
    words = (
        vocabulary[index].removesuffix("</w>") for index in range(512, 12_000) if vocabulary[index].endswith("</w>")
    )
    return Text(
        tokenize, encode_t5, [word for word in words if word.isascii() and word.isalpha() and word not in known]
    )


if __name__ == "__main__":
    train(new_flux, host_text(models.download_t5()), Path(sys.argv[1]))
