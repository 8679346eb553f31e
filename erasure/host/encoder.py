"""ComfyUI's CLIP object as an `Encoder`."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, proxy

import comfy.model_management

from ..concepts.encoding import Encoded, Ids
from ..concepts.examples import Corpus
from ..errors import ErasureError
from ..maproute.check import check
from ..maproute.mapper import Mapper

_CORPORA: WeakKeyDictionary[Any, Corpus] = WeakKeyDictionary()
_VERIFIED: WeakKeyDictionary[Any, WeakSet[Mapper]] = WeakKeyDictionary()


def _tokens(clip: Any, text: str) -> dict[str, Any]:
    """The host would read a bare parenthesis as a prompt weight."""
    return clip.tokenize(text.replace("(", "\\(").replace(")", "\\)"))


def conditioning(clip: Any, text: str) -> dict[str, Any]:
    """The rows under "cond", beside whatever else the encoder gives."""
    return clip.encode_from_tokens(_tokens(clip, text), return_dict=True)


def _ids(tokens: dict[str, Any]) -> dict[str, Ids]:
    """Each tokenizer's ids, the last one first: in FLUX that is T5, the one whose rows come out."""
    return {key: tuple(token[0] for section in tokens[key] for token in section) for key in reversed(tokens)}


class HostEncoder:
    def __init__(self, clip: Any) -> None:
        self.clip = clip
        self.name = "+".join(clip.tokenize(""))
        self._keys, self._cut = self._layout()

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

    def tokenize(self, text: str) -> tuple[Ids, ...]:
        ids = _ids(_tokens(self.clip, text))
        return tuple(ids[key][self._cut :] for key in self._keys)

    def takes_whole(self, text: str) -> bool:
        tokens = _tokens(self.clip, text)
        return all(len(tokens[key]) == 1 for key in self._keys)

    def encode(self, text: str) -> Encoded:
        comfy.model_management.throw_exception_if_processing_interrupted()
        encoded = conditioning(self.clip, text)
        pooled = encoded.get("pooled_output")
        rows = encoded["cond"][0].float().cpu()
        return Encoded(rows, None if pooled is None else pooled[0].float().cpu(), self.tokenize(text))


def corpus(clip: Any) -> Corpus:
    """It lives as long as the CLIP does. Nodes that patch a CLIP return a new object, which gets its own."""
    if clip not in _CORPORA:
        _CORPORA[clip] = Corpus(HostEncoder(proxy(clip)))
    return _CORPORA[clip]


def verify(clip: Any, mappers: Sequence[Mapper]) -> None:
    """Tell a fine-tuned encoder from the Mappers' own, which the conditioning alone cannot. Once for each pair."""
    verified = _VERIFIED.setdefault(clip, WeakSet())
    for mapper in mappers:
        if mapper not in verified:
            checked = check(mapper, corpus(clip), 2, lambda: None)
            checked.require_passed(
                mapper, f"This CLIP is not the one that {mapper.source} was trained with. Retrain it."
            )
            verified.add(mapper)
