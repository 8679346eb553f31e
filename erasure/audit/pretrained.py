"""Loading a transformers model from a local folder, and embedding images and texts with it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..reporting.errors import ErasureError
from .references import to_pillow

CONFIG = "config.json"
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class Pretrained:
    """A model and its processor. Nothing is downloaded, no code from the folder is run, and no pickle is read."""

    def __init__(self, folder: Path, device: torch.device | str = "cpu") -> None:
        import transformers

        self.name = folder.name
        try:
            (self.architecture, *_) = json.loads((folder / CONFIG).read_bytes())["architectures"]
            load = getattr(transformers, self.architecture).from_pretrained
            self.model, loading = load(folder, use_safetensors=True, output_loading_info=True, **_LOCAL)
            self.processor = transformers.AutoProcessor.from_pretrained(folder, **_LOCAL)
        except Exception as error:  # transformers has no one kind of error for a folder that it cannot use
            raise ErasureError(f"{folder.name} cannot be loaded as an image model in safetensors: {error}") from error
        if missing := sorted(loading["missing_keys"]):
            raise ErasureError(f"{folder.name} lacks weights, such as {missing[0]}. Copy it again.")
        self.model.eval().requires_grad_(False).to(device)

    @property
    def reads_text(self) -> bool:
        return hasattr(self.model, "get_text_features")

    def inputs(self, images: Sequence[Tensor]) -> Any:
        """Return the model's inputs for whole images. A processor's centre crop would hide what stands at the edge."""
        processor = getattr(self.processor, "image_processor", self.processor)
        pictures = [to_pillow(image) for image in images]
        if getattr(processor, "do_center_crop", False):
            pictures = [picture.resize((max(picture.size), max(picture.size))) for picture in pictures]
        return processor(images=pictures, return_tensors="pt").to(self.model.device, self.model.dtype)

    def embed(self, images: Sequence[Tensor]) -> Tensor:
        """Return a unit vector for each image, [images, width]."""
        if self.reads_text:
            return _unit_vectors(self.model.get_image_features(**self.inputs(images)))
        return _unit_vectors(self.model.base_model(**self.inputs(images)))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Return a unit vector for each text, [texts, width]."""
        tokens = self.processor.tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")
        return _unit_vectors(self.model.get_text_features(**tokens.to(self.model.device)))


def _unit_vectors(output: Any) -> Tensor:
    """Normalise a model's embeddings. It may give them bare, as its pooled output, or as its first token."""
    if not isinstance(output, Tensor):
        output = output.pooler_output if output.get("pooler_output") is not None else output.last_hidden_state[:, 0]
    return functional.normalize(output.flatten(1).float().cpu())
