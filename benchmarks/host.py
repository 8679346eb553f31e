"""ComfyUI inside the benchmark's own process, for what its HTTP API cannot time or show. Import this first."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

sys.path.insert(0, os.environ["COMFYUI_PATH"])
# The host reads its options from sys.argv when it is imported. The benchmark gets its own back below.
_arguments = sys.argv
sys.argv = ["main.py", "--use-pytorch-cross-attention"]
if not torch.cuda.is_available():
    sys.argv.append("--cpu")

import comfy.options  # noqa: E402

comfy.options.enable_args_parsing()

import comfy.sd  # noqa: E402
from comfy.supported_models_base import ClipTarget  # noqa: E402
from comfy.text_encoders import flux  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

from erasure.host import sandbox  # noqa: E402
from erasure.sandbox import models  # noqa: E402

from .random_models import randomise  # noqa: E402

sys.argv = _arguments

T5_BASE = "google/flan-t5-base"


def sandbox_clip() -> comfy.sd.CLIP:
    return sandbox.load_flux_clip(models.download_t5(), models.WEIGHTS / models.POOLED_FILE)


def wide_t5() -> comfy.sd.CLIP:
    """Return an encoder with one of T5-XXL's 24 layers, with random weights."""
    clip = _flux_clip({"num_layers": 1}, [])
    randomise(clip.cond_stage_model)
    return clip


def t5_base() -> comfy.sd.CLIP:
    """Return FLUX's text encoder classes and padding around flan-t5-base. The pooled vector is the sandbox's."""
    sizes = {"d_model": 768, "d_ff": 2048, "num_heads": 12, "num_layers": 12}
    files = Path(hf_hub_download(T5_BASE, "model.safetensors")), models.WEIGHTS / models.POOLED_FILE
    return _flux_clip(sizes, files)


def _flux_clip(sizes: dict[str, int], files: Sequence[Path]) -> comfy.sd.CLIP:
    return comfy.sd.CLIP(
        ClipTarget(flux.FluxTokenizer, flux.flux_clip()),
        state_dict=[load_file(file) for file in files],
        model_options={"t5xxl_model_config": sizes, "clip_l_model_config": models.POOLED, "dtype": torch.float32},
    )
