"""ComfyUI's CLIP object as an `Encoder`."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, proxy

import comfy.model_management
import comfy.sd1_clip

from ..reporting.errors import ErasureError
from ..routing.cached_encoder import CachedEncoder
from ..routing.encoding import Encoded, Ids, unpadded
from . import folders

_CORPORA: WeakKeyDictionary[Any, CachedEncoder] = WeakKeyDictionary()
_COMMON_WORDS = 16_000
_CLIP_L, _CLIP_G = slice(0, 768), slice(768, 2048)


def _tokens(clip: Any, text: str, **options: Any) -> dict[str, Any]:
    """The host would read a bare parenthesis as a prompt weight."""
    return clip.tokenize(text.replace("(", "\\(").replace(")", "\\)"), **options)


def conditioning(clip: Any, text: str) -> dict[str, Any]:
    """The rows under "cond", beside whatever else the encoder gives."""
    return clip.encode_from_tokens(_tokens(clip, text), return_dict=True)


def _ids(tokens: dict[str, Any]) -> dict[str, Ids]:
    """Each tokenizer's ids, the last one first: in FLUX that is T5, the one whose rows come out."""
    return {key: tuple(token[0] for section in tokens[key] for token in section) for key in reversed(tokens)}


def caption_words() -> list[str]:
    """List the whole words of the host's CLIP vocabulary, which is ordered by their frequency in image captions."""
    vocabulary = json.loads((Path(comfy.sd1_clip.__file__).with_name("sd1_tokenizer") / "vocab.json").read_bytes())
    tokens = sorted(vocabulary, key=vocabulary.get)
    return [token.removesuffix("</w>") for token in tokens if re.fullmatch(r"[a-z]{3,}</w>", token)]


class HostEncoder:
    lanes: tuple[tuple[slice, ...], ...]

    def __init__(self, clip: Any) -> None:
        self.clip = clip
        self.name = "+".join(clip.tokenize(""))
        self.tokenize = lru_cache(64)(self._tokenize)
        self.device = clip.patcher.load_device
        self._keys, self._cut = self._layout()
        side_by_side = {"l", "g"} <= clip.tokenize("").keys() and self.encode("a").hidden_states.shape[
            1
        ] >= _CLIP_G.stop
        self.lanes = tuple((_CLIP_L, _CLIP_G) if side_by_side and key == "l" else (slice(None),) for key in self._keys)

    def _layout(self) -> tuple[list[str], int]:
        """Whose tokens the rows are, and how many at the start have no row."""
        ids, rows = _ids(self.clip.tokenize("a")), conditioning(self.clip, "a")["cond"].shape[-2]
        for key in ids:
            if len(ids[key]) == rows:
                return [key], 0
        if len(ids.get("l", ())) + len(ids.get("t5xxl", ())) == rows:  # SD3
            return ["l", "t5xxl"], 0
        key, *others = ids
        if not others and len(ids[key]) > rows:  # Qwen-Image drops the head of its chat template
            return [key], len(ids[key]) - rows
        raise ErasureError(f"The text encoder {self.name} is not supported: its rows cannot be matched to its tokens.")

    def _streams(self, tokens: dict[str, Any]) -> tuple[Ids, ...]:
        ids = _ids(tokens)
        return tuple(ids[key][self._cut :] for key in self._keys)

    def _tokenize(self, text: str) -> tuple[Ids, ...]:
        return self._streams(_tokens(self.clip, text))

    def common_words(self) -> list[str]:
        """From the host's CLIP vocabulary, which lists the words of image captions by their frequency.

        A rarer word is taken where it is one token to this encoder: then nothing but its meaning sets it apart.
        """
        found = caption_words()

        def length(word: str) -> int:
            return len(unpadded(self.tokenize(f"the {word}")[-1]))

        single = length("cat")
        return found[:_COMMON_WORDS] + [word for word in found[_COMMON_WORDS:] if length(word) == single]

    def takes_whole(self, text: str) -> bool:
        tokens = _tokens(self.clip, text)
        return all(len(tokens[key]) == 1 for key in self._keys)

    def encode(self, text: str, padding: int | None = None) -> Encoded:
        comfy.model_management.throw_exception_if_processing_interrupted()
        tokens = _tokens(self.clip, text)
        if padding is not None:
            lengths = {key: min(len(ids), len(unpadded(ids)) + padding) for key, ids in _ids(tokens).items()}
            # CLIP is always filled to 77 tokens, and has no positions past them.
            options = {f"{key}_min_length": size for key, size in lengths.items() if len(tokens[key]) == 1}
            tokens = _tokens(self.clip, text, tokenizer_options=options)
        encoded = self.clip.encode_from_tokens(tokens, return_dict=True)
        pooled = encoded.get("pooled_output")
        rows = encoded["cond"][0].float().cpu()
        return Encoded(rows, None if pooled is None else pooled[0].float().cpu(), self._streams(tokens))


def cached_encoder(clip: Any) -> CachedEncoder:
    """It lives as long as the CLIP does. Nodes that patch a CLIP return a new object, which gets its own."""
    if clip not in _CORPORA:
        _CORPORA[clip] = CachedEncoder(HostEncoder(proxy(clip)), folders.cache())
    return _CORPORA[clip]
