"""The sizes of the sandbox's models, and where their weights are."""

from pathlib import Path
from typing import Any

WEIGHTS = Path(__file__).parent / "weights"
FLUX_FILE = "flux.safetensors"
POOLED_FILE = "pooled.safetensors"

T5_REPOSITORY = "google/flan-t5-small"
T5_FILE = "flan-t5-small.safetensors"
T5: dict[str, Any] = {"d_model": 512, "d_ff": 1024, "num_heads": 6, "num_layers": 8}
TEXT_LENGTH = 32
"""T5's prompts are padded to this many tokens, where real FLUX pads to 256."""

POOLED: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}

# Four narrow heads learn layouts far sooner than one of FLUX.1's width. The price: stock loaders misread the file.
FLUX: dict[str, Any] = {
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "vec_in_dim": POOLED["hidden_size"],
    "context_in_dim": T5["d_model"],
    "hidden_size": 128,
    "num_heads": 4,
    "mlp_ratio": 4.0,
    "depth": 4,
    "depth_single_blocks": 3,
    "axes_dim": [8, 12, 12],
    "theta": 100,
    "qkv_bias": True,
    "guidance_embed": True,
    "txt_ids_dims": [],
}

IMAGE_SIZE = 128


def download_t5() -> Path:
    """For commands that the user typed. No node may call this."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(T5_REPOSITORY, "model.safetensors"))
