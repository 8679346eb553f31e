"""The hidden states that take a name's place in a prompt.

An encoder mixes a word's context into its hidden states, and the model lays a picture out by that. So a replacement is
its own average over many scenes, plus the context that the name's tokens carried in this prompt.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts.spellings import spellings
from ..routing.cached_encoder import CachedEncoder
from ..routing.encoding import Ids
from ..routing.matches import Match
from ..routing.mentions import Mention
from ..routing.normaliser import Normaliser
from ..routing.probes import LinearProbe, whitened
from ..routing.router import Router
from ..routing.settings import ROUTER
from ..routing.training import TrainedRouter
from .pairs import Pair
from .splice import Splice


def _context(normaliser: Normaliser, name: Tensor, usual_name: Tensor) -> Tensor:
    """Return what a name's mean token [..., width] holds besides the name itself, with the channels evened out.

    The usual name and the empty prompt are projected out, so that a prompt weight cannot bring the name back.
    """
    own, usual = normaliser.without_empty(name), functional.normalize(normaliser.without_empty(usual_name), dim=-1)
    return own - (own @ usual)[..., None] * usual


@dataclass(frozen=True)
class ContextTransfer:
    usual_names: Tensor
    """The mean token of each of the concept's patterns, [patterns, width]."""
    share: float
    """How much of a name's context its replacement has too, fitted on the user's encoder."""
    max_norm: float
    """The largest norm of a context seen in training. A heavily weighted name gives no more than that."""

    def __call__(self, normaliser: Normaliser, name: Tensor, pattern: int) -> Tensor:
        context = _context(normaliser, name.mean(0), self.usual_names[pattern])
        limit = min(self.max_norm / max(float(context.norm()), 1e-20), 1)
        return self.share * limit * context / normaliser.channel_scale


@dataclass(frozen=True)
class Replacements:
    normaliser: Normaliser
    averages: Tensor
    """The average hidden states of the replacement in each of its forms, one after another, [tokens, width]."""
    ranges: Tensor
    """For each of the concept's patterns, where its replacement starts and stops in `averages`."""
    context: ContextTransfer | None
    """It is None if nothing replaces the concept, and in files of version 1."""
    space_probe: LinearProbe | None
    """T5 puts a bare space token before many names. This probe finds it, so that it is replaced with the name."""

    def _start_with_space(self, hidden_states: Tensor, match: Match) -> int:
        if match.start == 0 or self.space_probe is None:
            return match.start
        before = functional.normalize(hidden_states[match.start - 1] * self.normaliser.channel_scale, dim=0)
        return match.start - 1 if self.space_probe.read(before) >= self.space_probe.threshold else match.start

    def splice(self, hidden_states: Tensor, cleaned: Tensor, match: Match) -> Splice:
        """Make the splice for one match. `cleaned` is the prompt's hidden states without the concept's trace."""
        start, stop = self.ranges[match.pattern].tolist()
        between = [] if match.border is None else [match.border, match.border + 1]
        replacement = self.averages[start:stop]
        if self.context:
            name = hidden_states[[position for position in range(match.start, match.stop) if position not in between]]
            replacement = replacement + self.context(self.normaliser, name, match.pattern)
        # CLIP's end and start tokens, if they stood inside the name, follow its replacement.
        replacement = torch.cat([replacement, cleaned[between]])
        return Splice(self._start_with_space(hidden_states, match), match.stop, replacement)

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"replacements": self.averages, "places": self.ranges}
        if self.context:
            tensors["context.names"] = self.context.usual_names.bfloat16()
            tensors["context.share"] = torch.tensor(self.context.share)
            tensors["context.max_norm"] = torch.tensor(self.context.max_norm)
        if self.space_probe:
            tensors["space"] = self.space_probe.to_tensor()
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], router: Router) -> "Replacements":
        averages, ranges = tensors["replacements"].float(), tensors["places"].long()
        context = space_probe = None
        if "context.names" in tensors:
            share, max_norm = float(tensors["context.share"]), float(tensors["context.max_norm"])
            context = ContextTransfer(tensors["context.names"].float(), share, max_norm)
        if "space" in tensors:
            space_probe = LinearProbe.from_tensor(tensors["space"])
        width = router.normaliser.width
        if not (
            averages.shape[1:] == (width,)
            and ranges.shape == (router.concept_patterns, 2)
            and (context is None or context.usual_names.shape == (router.concept_patterns, width))
            and (space_probe is None or space_probe.weights.shape == (width,))
        ):
            raise ValueError("its replacements do not match its router")
        return cls(router.normaliser, averages, ranges, context, space_probe)


def _average(pairs: Sequence[Pair], segment: int, stand_in: str, width: int) -> Tensor:
    """Average a replacement's hidden states over the scenes in which it has its usual tokens, at their median norm."""
    if not stand_in:
        return torch.zeros(0, width)
    by_ids: dict[Ids, list[Tensor]] = defaultdict(list)
    for replaced in {id(pair.replaced): pair.replaced for pair in pairs}.values():
        if replaced.spelling == stand_in:
            by_ids[replaced.first_spans[segment].ids].append(replaced.phrase(segment))
    usual = torch.stack(max(by_ids.values(), key=len))
    return functional.normalize(usual.mean(0), dim=-1) * usual.norm(dim=-1, keepdim=True).median(0).values


def _fit_context(trained: TrainedRouter, pairs: Sequence[Pair]) -> ContextTransfer | None:
    """Regress the replacement's context on the name's, in the scenes of the name's usual pattern."""
    concept, normaliser, pattern = trained.examples.concept, trained.router.normaliser, trained.patterns[0]
    if not concept.stand_in:
        return None
    mentions = {id(trained.examples.mentions[number]) for number in pattern.sentence_numbers.tolist()}
    own = [pair for pair in pairs if id(pair.named) in mentions]
    names = torch.stack([pair.named.phrase(pattern.segment).mean(0) for pair in own])
    replacements = normaliser.without_empty(
        torch.stack([pair.replaced.phrase(pattern.segment).mean(0) for pair in own])
    )
    contexts = _context(normaliser, names, pattern.mean_token)
    share = (contexts * (replacements - replacements.mean(0))).sum() / contexts.square().sum().clamp(min=1e-20)
    usual_names = torch.stack([pattern.mean_token for pattern in trained.patterns]).bfloat16().float()
    return ContextTransfer(usual_names, float(share.clamp(0, 1)), float(contexts.norm(dim=-1).max()))


def _fit_space_probe(encoder: CachedEncoder, mentions: Sequence[Mention]) -> LinearProbe | None:
    """Fit a probe that tells bare spaces from all other tokens, if any spelling of the concept follows one."""
    if not any(span.follows_space for mention in mentions for span in mention.first_spans):
        return None
    labels = [
        encoder.span_finder.is_space(segment, token)
        for mention in mentions
        for segment, (ids, span) in enumerate(zip(mention.encoded.segments, mention.first_spans, strict=True))
        for token in ids[: span.padding_start]
    ]
    tokens = functional.normalize(
        torch.cat([one.unpadded_states() for one in mentions]) * encoder.normaliser.channel_scale
    )
    (weights,) = whitened(torch.tensor([labels]).float() @ tokens, tokens, ROUTER.probe_ridge)
    return LinearProbe(weights, bias=0, threshold=0.5)


def fit_replacements(encoder: CachedEncoder, trained: TrainedRouter, pairs: Sequence[Pair]) -> Replacements:
    stand_ins = spellings(trained.examples.concept)
    forms = [(pattern.segment, stand_ins[pattern.spelling]) for pattern in trained.patterns]
    averages, ranges = torch.zeros(0, encoder.width), {}
    for form in dict.fromkeys(forms):
        average = _average(pairs, *form, encoder.width)
        ranges[form] = len(averages), len(averages) + len(average)
        averages = torch.cat([averages, average])
    return Replacements(
        encoder.normaliser,
        averages,
        torch.tensor([ranges[form] for form in forms]),
        _fit_context(trained, pairs),
        _fit_space_probe(encoder, trained.examples.mentions),
    )
