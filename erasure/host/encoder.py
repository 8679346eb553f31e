"""ComfyUI's CLIP object as an `Encoder`."""

import json
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, proxy

import comfy.model_management
import comfy.sd1_clip
import torch

from ..reporting.errors import ErasureError
from ..routing.cached_encoder import CachedEncoder
from ..routing.conditioning_keys import require_one_copy, second_copy_error
from ..routing.encoding import Encoded, Ids, unpadded
from . import folders

_CACHED_ENCODERS: WeakKeyDictionary[Any, CachedEncoder] = WeakKeyDictionary()
_COMMON_WORDS = 16_000
_CLIP_L_CHANNELS, _CLIP_G_CHANNELS = slice(0, 768), slice(768, 2048)
_SECTION_TEST_WORDS = 200
"""A text of this many words is longer than one of CLIP's sections."""


def _tokens(clip: Any, text: str, **options: Any) -> dict[str, Any]:
    """Tokenise literal text. The host would read a bare parenthesis as a prompt weight."""
    return clip.tokenize(text.replace("(", "\\(").replace(")", "\\)"), **options)


def conditioning(clip: Any, text: str) -> dict[str, Any]:
    """Encode literal text. The hidden states are under "cond", beside whatever else the encoder gives."""
    return clip.encode_from_tokens(_tokens(clip, text), return_dict=True)


def _ids(tokens: dict[str, Any]) -> dict[str, Ids]:
    """Return each tokenizer's ids, the last tokenizer first. In FLUX that is T5, which gives the hidden states."""
    return {key: tuple(token[0] for section in tokens[key] for token in section) for key in reversed(tokens)}


def caption_words() -> list[str]:
    """List the whole words of the host's CLIP vocabulary, which is ordered by their frequency in image captions."""
    vocabulary = json.loads((Path(comfy.sd1_clip.__file__).with_name("sd1_tokenizer") / "vocab.json").read_bytes())
    tokens = sorted(vocabulary, key=vocabulary.get)
    return [token.removesuffix("</w>") for token in tokens if re.fullmatch(r"[a-z]{3,}</w>", token)]


class HostEncoder:
    def __init__(self, clip: Any) -> None:
        self.clip = clip
        self.name = "+".join(clip.tokenize(""))
        self.device = clip.patcher.load_device
        self.tokenize = lru_cache(64)(self._tokenize)
        self.common_words = cache(self._common_words)
        sample = conditioning(clip, "a")
        self._require_one_copy(sample)
        self._tokenizers, self._dropped = self._layout(sample["cond"].shape[-2])

        has_both_clips = {"l", "g"} <= clip.tokenize("").keys() and sample["cond"].shape[-1] >= _CLIP_G_CHANNELS.stop
        self.channel_slices: tuple[tuple[slice, ...], ...] = tuple(
            (_CLIP_L_CHANNELS, _CLIP_G_CHANNELS) if has_both_clips and key == "l" else (slice(None),)
            for key in self._tokenizers
        )
        sections = clip.tokenize("a " * _SECTION_TEST_WORDS)[self._tokenizers[0]]
        self.section_length = len(sections[0]) if len(sections) > 1 else None

    def _require_one_copy(self, sample: dict[str, Any]) -> None:
        """Refuse an encoder with a further output that depends on the prompt's words, whatever that is called."""
        require_one_copy(sample)
        further = [key for key in sample.keys() - {"cond", "pooled_output"} if isinstance(sample[key], torch.Tensor)]
        other = conditioning(self.clip, "i") if further else {}
        for key in further:
            if "mask" not in key and sample[key].shape == other[key].shape and not torch.equal(sample[key], other[key]):
                raise second_copy_error(self.name, key)

    def _layout(self, length: int) -> tuple[list[str], int]:
        """Work out from a short prompt's length whose tokens the hidden states are, and how many the host drops."""
        ids = _ids(self.clip.tokenize("a"))
        for key in ids:
            if len(ids[key]) == length:
                return [key], 0
        if len(ids.get("l", ())) + len(ids.get("t5xxl", ())) == length:  # SD3
            return ["l", "t5xxl"], 0
        key, *others = ids
        if not others and len(ids[key]) > length:  # Qwen-Image drops the head of its chat template
            return [key], len(ids[key]) - length
        raise ErasureError(
            f"The text encoder {self.name} is not supported: its output cannot be matched to its tokens."
        )

    def _segments(self, tokens: dict[str, Any]) -> tuple[Ids, ...]:
        ids = _ids(tokens)
        return tuple(ids[key][self._dropped :] for key in self._tokenizers)

    def _tokenize(self, text: str) -> tuple[Ids, ...]:
        return self._segments(_tokens(self.clip, text))

    def _common_words(self) -> list[str]:
        """List the most frequent caption words, and each rarer one that is a single token to this encoder.

        Nothing but its meaning sets a single token apart from a concept, so those are the likeliest lookalikes.
        """
        found = caption_words()

        def length(word: str) -> int:
            return len(unpadded(self.tokenize(f"the {word}")[-1]))

        single = length("cat")
        return found[:_COMMON_WORDS] + [word for word in found[_COMMON_WORDS:] if length(word) == single]

    def encode(self, text: str, padding: int | None = None) -> Encoded:
        comfy.model_management.throw_exception_if_processing_interrupted()
        tokens = _tokens(self.clip, text)
        if padding is not None:
            lengths = {key: min(len(ids), len(unpadded(ids)) + padding) for key, ids in _ids(tokens).items()}
            # CLIP is always filled to 77 tokens, and has no positions past them.
            options = {f"{key}_min_length": length for key, length in lengths.items() if len(tokens[key]) == 1}
            tokens = _tokens(self.clip, text, tokenizer_options=options)
        encoded = self.clip.encode_from_tokens(tokens, return_dict=True)
        pooled = encoded.get("pooled_output")
        hidden_states = encoded["cond"][0].float().cpu()
        return Encoded(hidden_states, None if pooled is None else pooled[0].float().cpu(), self._segments(tokens))


def cached_encoder(clip: Any) -> CachedEncoder:
    """Return the CLIP's cached encoder, which lives as long as the CLIP does. A patched CLIP is a new object."""
    if clip not in _CACHED_ENCODERS:
        _CACHED_ENCODERS[clip] = CachedEncoder(HostEncoder(proxy(clip)), folders.cache())
    return _CACHED_ENCODERS[clip]
