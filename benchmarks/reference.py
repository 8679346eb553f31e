"""Mosaic's published rule on diffusers and peft. It shares no code with the pack or with ComfyUI."""

import re
from itertools import pairwise

import numpy as np
import torch
from diffusers import FluxPipeline, FluxTransformer2DModel
from safetensors.torch import load_file

from erasure.sandbox import models

_RENAMES = {
    r"^img_in": "x_embedder",
    r"^txt_in": "context_embedder",
    r"^time_in": "time_text_embed.timestep_embedder",
    r"^vector_in": "time_text_embed.text_embedder",
    r"^guidance_in": "time_text_embed.guidance_embedder",
    r"in_layer": "linear_1",
    r"out_layer": "linear_2",
    r"^double_blocks": "transformer_blocks",
    r"^single_blocks": "single_transformer_blocks",
    r"img_mod\.lin": "norm1.linear",
    r"txt_mod\.lin": "norm1_context.linear",
    r"\.modulation\.lin": ".norm.linear",
    r"txt_attn\.norm\.query_norm": "attn.norm_added_q",
    r"txt_attn\.norm\.key_norm": "attn.norm_added_k",
    r"(img_attn\.)?norm\.query_norm": "attn.norm_q",
    r"(img_attn\.)?norm\.key_norm": "attn.norm_k",
    r"img_attn\.proj": "attn.to_out.0",
    r"txt_attn\.proj": "attn.to_add_out",
    r"img_mlp\.0": "ff.net.0.proj",
    r"img_mlp\.2": "ff.net.2",
    r"txt_mlp\.0": "ff_context.net.0.proj",
    r"txt_mlp\.2": "ff_context.net.2",
    r"linear2": "proj_out",
    r"^final_layer\.linear": "proj_out",
    r"^final_layer\.adaLN_modulation\.1": "norm_out.linear",
}
_FUSED = {
    "img_attn.qkv": ("attn.to_q", "attn.to_k", "attn.to_v"),
    "txt_attn.qkv": ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"),
    "linear1": ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"),
}


def _diffusers_weights(native, width):
    weights = {}
    for key, value in native.items():
        name = key
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        if fused := next((part for part in _FUSED if f".{part}." in name), None):
            pieces = value.tensor_split([width * index for index in range(1, len(_FUSED[fused]))])
            weights |= {name.replace(fused, part): piece for part, piece in zip(_FUSED[fused], pieces, strict=True)}
        elif name.startswith("norm_out"):  # scale comes before shift there
            weights[name] = torch.cat(value.chunk(2)[::-1])
        else:
            weights[name] = value
    return weights


class Reference:
    def __init__(self, files=(), size=models.FLUX, weights=None):
        """The sandbox, unless `weights` in ComfyUI's naming are given."""
        weights = weights or {key: one.float() for key, one in load_file(models.WEIGHTS / models.FLUX_FILE).items()}
        with torch.device("meta"):
            transformer = FluxTransformer2DModel(
                num_layers=size["depth"],
                num_single_layers=size["depth_single_blocks"],
                attention_head_dim=sum(size["axes_dim"]),
                num_attention_heads=size["num_heads"],
                joint_attention_dim=size["context_in_dim"],
                pooled_projection_dim=size["vec_in_dim"],
                guidance_embeds=True,
                axes_dims_rope=tuple(size["axes_dim"]),
            )
        transformer.pos_embed.theta = size["theta"]
        transformer.load_state_dict(_diffusers_weights(weights, size["hidden_size"]), assign=True)
        parts = ("scheduler", "vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
        self.pipeline = FluxPipeline(transformer=transformer.eval(), **dict.fromkeys(parts))
        self.adapters = [f"lora{index}" for index in range(len(files))]
        for file, name in zip(files, self.adapters, strict=True):
            self.pipeline.load_lora_weights(str(file.parent), weight_name=file.name, adapter_name=name)

    @staticmethod
    def tokens(latent):
        return FluxPipeline._pack_latents(latent, *latent.shape)

    @torch.no_grad()
    def velocity(self, latent, sigma, conditioning, adapter=None):
        """[images, tokens, 64]."""
        if adapter:
            self.pipeline.enable_lora()
            self.pipeline.set_adapters(adapter)
        elif self.adapters:
            self.pipeline.disable_lora()
        ((rows, extras),), (images, _, height, width) = conditioning, latent.shape
        transformer = self.pipeline.transformer
        inputs = {
            "hidden_states": self.tokens(latent),
            "encoder_hidden_states": rows.expand(images, -1, -1),
            "pooled_projections": extras["pooled_output"].expand(images, -1),
            "timestep": sigma,
            "guidance": torch.full((images,), 3.5),
            "img_ids": FluxPipeline._prepare_latent_image_ids(images, height // 2, width // 2, "cpu", torch.float32),
            "txt_ids": torch.zeros(rows.shape[1], 3),
        }
        return (
            transformer(**{name: value.to(transformer.device, transformer.dtype) for name, value in inputs.items()})
            .sample.float()
            .cpu()
        )

    def mosaic(self, latent, sigma, conditioning, step):
        """One of 28 steps: the velocity, and each branch's claim on each token, [branches, images, tokens]."""
        base = self.velocity(latent, sigma, conditioning)
        claims = np.zeros((len(self.adapters), *base.shape[:2]))
        if step >= 22:
            return base, claims
        erased = [self.velocity(latent, sigma, conditioning, name) for name in self.adapters]
        velocity = base.clone()
        for image in range(len(base)):
            distances = [np.linalg.norm((branch - base)[image].numpy(), axis=-1) for branch in erased]
            for index, distance in enumerate(distances):
                low, high = np.percentile(distance, [10, 90])
                mask = np.clip((distance - low) / (high - low + 1e-6), 0, 1)
                claims[index, image] = distance / (sum(distances) + 1e-6) * mask
                for token in np.flatnonzero(claims[index, image] >= 0.5):
                    velocity[image, token] = erased[index][image, token]
        return velocity, claims

    def sample(self, latent, sigmas, conditioning):
        """The authors' loop: Euler steps on the blended velocity."""
        for step, (sigma, following) in enumerate(pairwise(sigmas)):
            velocity, _ = self.mosaic(latent, sigma.expand(len(latent)), conditioning, step)
            height, width = (8 * side for side in latent.shape[2:])
            latent = latent + (following - sigma) * FluxPipeline._unpack_latents(velocity, height, width, 8)
        return latent
