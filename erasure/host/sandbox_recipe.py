"""Give the sandboxes' recipes ComfyUI's model classes and text encoders. `python dev.py sandbox` runs this."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from comfy.cli_args import args
from torch import Tensor, nn

from ..sandbox import models
from ..sandbox.recipe import flux as flux_recipe
from ..sandbox.recipe import flux_data, z_image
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


def new_z_image() -> nn.Module:
    import comfy.model_management
    from comfy.ldm.lumina.model import NextDiT

    comfy.model_management.in_training = True
    model = NextDiT(operations=nn, **models.Z_IMAGE)
    options = {"optimized_attention_override": _attention}

    def with_plain_attention(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        compiled = torch.compile(forward, dynamic=False, options={"pattern_matcher": False})

        def block(x: Tensor, mask: None, rope: Tensor, time: Tensor | None = None, **_: Any) -> Tensor:
            for sequence in (x, rope):
                torch._dynamo.mark_dynamic(sequence, 1)
            return compiled(x, mask, rope, time, transformer_options=options)

        return block

    for block in (*model.noise_refiner, *model.layers):
        block.forward = with_plain_attention(block.forward)
    return model


def _idle_words() -> list[str]:
    """List frequent caption words that name nothing in the sandbox's world."""
    from .encoder import caption_words

    known = repr((THINGS, PLACES, list(STYLES))).lower()
    return [word for word in caption_words()[:6000] if word not in known]


def flux_text() -> flux_data.Text:
    from .sandbox import load_flux_clip

    clip = load_flux_clip(models.download_t5())

    def tokenize(prompt: str, length: int) -> tuple[list[int], list[int]]:
        tokens = clip.tokenize(prompt, tokenizer_options={"t5xxl_min_length": length})
        return [token for token, _ in tokens["t5xxl"][0]], [token for token, _ in tokens["l"][0]]

    def encode_t5(ids: list[list[int]]) -> Tensor:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return clip.cond_stage_model.t5xxl.encode(ids)[0]

    return flux_data.Text(tokenize, encode_t5, _idle_words())


def z_image_text() -> z_image.Text:
    from .sandbox import load_llm_clip

    clip = load_llm_clip(models.download_llm())

    def tokenize(prompt: str) -> list[int]:
        return [token for token, _ in clip.tokenize(prompt)["qwen3_4b"][0]]

    def encode(ids: list[list[int]]) -> Tensor:
        with torch.no_grad():
            return clip.cond_stage_model.qwen3_4b.encode(ids)[0]

    return z_image.Text(tokenize, encode, _idle_words())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a sandbox's weights from nothing.")
    parser.add_argument("sandbox", choices=models.SANDBOXES)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("output/sandbox"))
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.sandbox == models.FLUX_SANDBOX:
        flux_recipe.train(new_flux, flux_text(), arguments.folder)
    else:
        z_image.train(new_z_image(), z_image_text(), arguments.folder)


if __name__ == "__main__":
    main()
