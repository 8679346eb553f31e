"""Each family of text encoder, from the host's own classes."""

import json
from pathlib import Path
from unittest.mock import patch

import comfy.sd
import torch
from comfy import sd1_clip, sdxl_clip
from comfy.ldm.flux.redux import ReduxImageEncoder
from comfy.supported_models_base import ClipTarget
from comfy.text_encoders import anima, flux, hidream, llama, qwen3vl, qwen_image, sd3_clip, z_image
from safetensors.torch import load_file
from transformers import AutoTokenizer

from .random_models import randomise
from .registry import node, pack

THIN = {"num_hidden_layers": 3, "intermediate_size": 64}
LLM = {"hidden_size": 192, "num_attention_heads": 1, "num_key_value_heads": 1, **THIN}
SIZES = {
    "clip_l": THIN,
    "clip_g": THIN,
    "t5xxl": {"num_layers": 1, "num_heads": 2, "d_ff": 64},
    "qwen3_4b": LLM,
    "qwen25_7b": LLM,
    "qwen3_06b": LLM,
    "llama": LLM,
}
FAMILIES = {
    "SD1.5": (sd1_clip.SD1Tokenizer, sd1_clip.SD1ClipModel, {}),
    "SDXL": (sdxl_clip.SDXLTokenizer, sdxl_clip.SDXLClipModel, {}),
    "SD3": (sd3_clip.SD3Tokenizer, sd3_clip.SD3ClipModel, {}),
    "Z-Image": (z_image.ZImageTokenizer, z_image.te(), {}),
    "Qwen-Image": (qwen_image.QwenImageTokenizer, qwen_image.te(), {}),
    "Anima": (anima.AnimaTokenizer, anima.te(), {}),
    "HiDream": (hidream.HiDreamTokenizer, hidream.hidream_clip(), {}),
    "FLUX.2": (flux.KleinTokenizer, flux.klein_te(), {"qwen3_4b": LLM | {"num_hidden_layers": 28, "hidden_size": 96}}),
}


@node({"family": "STRING"}, ("CLIP",))
def ProbeEncoder(family):
    tokenizer, model, sizes = FAMILIES[family]
    options = {f"{name}_model_config": size for name, size in (SIZES | sizes).items()}
    clip = comfy.sd.CLIP(ClipTarget(tokenizer, model), model_options=options | {"dtype": torch.float32})
    randomise(clip.cond_stage_model)
    return (clip,)


@node({}, ("CLIP",))
def ProbeVlm():
    """Qwen3-VL, small and random. The host takes the size of its eyes from a table."""
    eyes = {"hidden_size": 64, "intermediate_size": 64, "depth": 3, "deepstack_visual_indexes": [0, 1, 2]}
    target = ClipTarget(qwen3vl.tokenizer("qwen3vl_4b"), qwen3vl.te(model_type="qwen3vl_4b"))
    with patch.dict(qwen3vl.QWEN3VL_VISION, qwen3vl_4b=eyes):
        clip = comfy.sd.CLIP(target, model_options={"qwen3vl_4b_model_config": LLM, "dtype": torch.float32})
    randomise(clip.cond_stage_model)
    randomise(clip.cond_stage_model.qwen3vl_4b.transformer.visual)
    return (clip,)


@node({"folder": "STRING"}, ("CLIP",))
def ProbeCausal(folder):
    """A real Llama, wired as Z-Image wires its Qwen: a chat template, and the last layer but one."""
    config = json.loads(Path(folder, "config.json").read_text())
    sizes = {key: config[key] for key in ("vocab_size", "rope_theta", *LLM)}
    own = {"head_dim": config["hidden_size"] // config["num_attention_heads"], "stop_tokens": [config["eos_token_id"]]}
    head = type("Config", (llama.Llama2Config,), own)

    class Llama(llama.BaseLlama, llama.BaseGenerate, torch.nn.Module):
        def __init__(self, _, dtype, device, operations):
            super().__init__()
            self.num_layers, self.model = (
                sizes["num_hidden_layers"],
                llama.Llama2_(head(**sizes), device, dtype, operations),
            )

    def layers(**options):
        special = {"special_tokens": {"pad": 0}, "layer_norm_hidden_state": False, "textmodel_json_config": {}}
        return sd1_clip.SDClipModel(layer="hidden", layer_idx=-2, model_class=Llama, **special, **options)

    def words(**options):
        bare = {"has_start_token": False, "has_end_token": False, "pad_to_max_length": False, "pad_with_end": False}
        return sd1_clip.SDTokenizer(folder, 10**6, tokenizer_class=AutoTokenizer, **bare, **options)

    def tokenizer(**options):
        chat = z_image.ZImageTokenizer(**options)
        chat.qwen3_4b = words(**options)
        return chat

    target = ClipTarget(
        tokenizer, lambda **options: sd1_clip.SD1ClipModel(name="qwen3_4b", clip_model=layers, **options)
    )
    weights = load_file(Path(folder, "model.safetensors"))
    return (comfy.sd.CLIP(target, state_dict=[weights], model_options={"dtype": torch.float32}),)


@node({}, ("CLIP",))
def ProbeFp8Encoder():
    _, clip, _ = pack("host.sandbox").load()
    for layer in clip.cond_stage_model.t5xxl.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(layer.weight.to(torch.float8_e4m3fn), requires_grad=False)
    return (clip,)


@node({}, ("STYLE_MODEL", "CLIP_VISION_OUTPUT"))
def ProbeRedux():
    model = ReduxImageEncoder(32, 512)
    randomise(model)
    seen = torch.randn(1, 40, 32, generator=torch.Generator().manual_seed(0))
    return comfy.sd.StyleModel(model), type("Output", (), {"last_hidden_state": seen})()
