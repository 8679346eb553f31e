"""Row for row, what a sentence with the concept should become (MapRoute, equation 1, for every token)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..concepts.encoding import Encoded, Passage, passages
from ..concepts.examples import Corpus, Mention
from ..concepts.sentences import fill
from ..progress import Tick


@dataclass(frozen=True)
class Pair:
    source: Tensor
    target: Tensor
    marks: Tensor
    """The concept's own rows."""
    padding: Tensor
    pooled: tuple[Tensor, Tensor] | None


def aligned(source: Passage, target: Passage) -> Tensor:
    """A target row for each source row: the prefix one to one, and the rest shifted so that the phrases end together.

    A replacement too long to fit keeps its last words, where English has the noun. Rows that a shorter one leaves over
    become padding: repeating its tokens there would draw it twice, and crowd other things out.
    """
    index = torch.arange(len(source.rows))
    index[source.start :] += target.stop - source.stop
    spare = (source.stop - source.start) - (target.stop - target.start)
    index[source.start : source.start + max(spare, 0)] = len(target.rows) - 1
    return target.rows[index.clamp(0, len(target.rows) - 1)]


def pairs(corpus: Corpus, mentions: Sequence[Mention], tick: Tick) -> list[Pair]:
    encoded: dict[str, Encoded] = {}
    found = []
    for mention in mentions:
        text = fill(mention.scene, mention.stand_in)
        if text not in encoded:
            encoded[text] = corpus.encoder.encode(text)
            tick()
        targets, marks, padding = [], [], []
        replaced = passages(corpus.encoder, encoded[text], mention.scene, mention.stand_in)
        for source, target in zip(mention.passages, replaced, strict=True):
            index = torch.arange(len(source.rows))
            targets.append(aligned(source, target))
            marks.append((source.start <= index) & (index < source.stop))
            padding.append(index > source.end)
        before, after = mention.encoded.pooled, encoded[text].pooled
        pooled = None if before is None or after is None else (before, after)
        found.append(Pair(mention.encoded.rows, torch.cat(targets), torch.cat(marks), torch.cat(padding), pooled))
    return found
