"""Sort mentions into patterns: groups in which a phrase has the same tokens, in the same kind of context."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences
from .cached_encoder import CachedEncoder
from .encoding import Ids
from .mentions import Mention
from .router import score


@dataclass(frozen=True)
class Pattern:
    spelling: str
    segment: int
    channels: slice
    """The channels of the one model that this pattern reads."""
    is_bare: bool
    """Whether the phrase was the whole prompt."""
    samples: Tensor
    """The phrase's normalised tokens in each of its occurrences, [occurrences, tokens, width]."""
    sentence_numbers: Tensor
    """For each occurrence, the number of the sentence that it is from."""
    mean_token: Tensor
    """The mean of all the occurrences' hidden states, as the encoder gave them, [width]."""

    def _own_channels(self) -> Tensor:
        own = torch.zeros_like(self.samples)
        own[..., self.channels] = self.samples[..., self.channels]
        return own

    def prototypes(self) -> Tensor:
        """Return the mean direction of each token, [tokens, width]."""
        return functional.normalize(self._own_channels().sum(0), dim=-1)

    def _scores(self, prototypes: Tensor) -> Tensor:
        return score((self.samples * functional.normalize(prototypes, dim=-1)).sum(-1), prototypes)

    @property
    def has_one_sentence(self) -> bool:
        return len(self.sentence_numbers.unique()) == 1

    def training_scores(self) -> Tensor:
        """Score each occurrence against the prototypes that it helped to make."""
        return self._scores(self.prototypes())

    def held_out_scores(self) -> Tensor:
        """Score each occurrence against prototypes from the other sentences alone, as a new prompt would be."""
        from_other_sentence = self.sentence_numbers[:, None] != self.sentence_numbers
        return self._scores(torch.einsum("ab,btw->atw", from_other_sentence.float(), self._own_channels()))

    def pairwise_score(self) -> float:
        """Return the mean score that an occurrence gets from prototypes made of just one other occurrence."""
        return float(self._scores(self._own_channels().roll(len(self.samples) // 2, 0)).mean())


def _context(scene: str) -> str:
    """Name the kind of context. In each of these, a word's hidden states are unlike those in the others."""
    if scene == sentences.BARE:
        return "bare"
    if scene in sentences.SHORT:
        return "short"
    return "repeated" if scene.count(sentences.SLOT) > 1 else "sentence"


def group_into_patterns(encoder: CachedEncoder, mentions: Sequence[Mention], by_context: bool = True) -> list[Pattern]:
    groups: dict[tuple[int, Ids, int | None, str], list[tuple[int, Tensor]]] = defaultdict(list)
    for number, mention in enumerate(mentions):
        context = _context(mention.scene) if by_context else ""
        for slot, spans in enumerate(mention.occurrences):
            for segment, span in enumerate(spans):
                if span.ids:
                    cut = None if span.border is None else span.border - span.start
                    groups[segment, span.ids, cut, context].append((number, mention.phrase(segment, slot)))

    patterns = []
    for (segment, ids, _, context), members in groups.items():
        numbers = torch.tensor([number for number, _ in members])
        phrases = torch.stack([phrase for _, phrase in members])
        spelling, samples = mentions[members[0][0]].spelling, encoder.normaliser.directions(phrases)
        for place, token in enumerate(ids[1:], start=1):
            if encoder.span_finder.is_space(
                segment, token
            ):  # its hidden state says more of the sentence than of itself
                samples[:, place] = 0
        for channels in encoder.base.channel_slices[segment]:
            patterns.append(
                Pattern(spelling, segment, channels, context == "bare", samples, numbers, phrases.mean((0, 1)))
            )
    return patterns
