"""Fit a router: a pattern for each way in which a concept is tokenised, and thresholds that spare everything else."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences
from .cached_encoder import CachedEncoder, Kept
from .encoding import Ids
from .examples import Examples, Mention
from .probes import discriminant
from .router import CONTAINER, ERASE, RIVAL, Router, scores

_MARGIN = 0.2
"""A threshold lies this far from the best score on the keep set towards the pattern's usual score."""
_LEAST = 0.72
_MOST = 0.85
"""It stays between these shares of the usual score. Where the two sets overlap, recall wins."""
_LONE, _BARE = 0.85, 0.92
"""The usual score of a pattern that was seen only once, and of the bare phrase, which only the padding can change."""
_KEEP_MARGIN = 0.5
"""A phrase that holds the name lets the concept's rows through, so it has to match more surely."""
_POOLED_SPREADS = 6.0
_FOLDS = 8


@dataclass(frozen=True)
class Pattern:
    stream: int
    mentions: list[Mention]
    """Those in which the phrase has the same tokens. The bare phrase, and the shortest prompts, have their own."""
    lane: slice


def patterns(encoder: CachedEncoder, mentions: Sequence[Mention]) -> list[Pattern]:
    groups: dict[tuple[int, Ids, bool, bool], list[Mention]] = defaultdict(list)
    for mention in mentions:
        for stream, slot in enumerate(mention.slots):
            if slot.phrase:
                groups[stream, slot.phrase, mention.scene == sentences.BARE, mention.scene in sentences.SHORT].append(
                    mention
                )
    return [Pattern(stream, own, lane) for (stream, *_), own in groups.items() for lane in encoder.base.lanes[stream]]


def _prototype(encoder: CachedEncoder, pattern: Pattern) -> tuple[Tensor, float]:
    """With its usual score. Each sample is scored against the others alone, as a new prompt would be."""
    samples = encoder.normaliser.directions(
        torch.stack([mention.phrase(pattern.stream) for mention in pattern.mentions])
    )
    own = torch.zeros_like(samples)
    own[..., pattern.lane] = samples[..., pattern.lane]
    others = own.sum(0) - own if len(own) > 1 else own
    cosines = (samples * functional.normalize(others, dim=-1)).sum(-1)
    usual = float(cosines.mean(1).lerp(cosines.amin(1), 0.5).mean())
    if pattern.mentions[0].scene == sentences.BARE:
        usual *= _BARE
    elif len(own) == 1:
        usual *= _LONE
    return functional.normalize(own.sum(0), dim=-1), usual


def _best(prototypes: Sequence[Tensor], directions: Tensor, joined: Tensor) -> list[float]:
    cosines = (torch.cat([*prototypes]) @ directions.T).split([len(tokens) for tokens in prototypes])
    return [float(scores(one[None], joined).max()) for one in cosines]


def _pooled_reading(examples: Examples) -> Tensor:
    """Fisher's discriminant, scaled to read 0 on other prompts and 1 on the concept's. It fires only when sure.

    Its scale and its noise come from sentences that were left out of the fit, fold by fold.
    """
    groups: list[Sequence[Mention | Kept]] = [examples.mentions, examples.keep, [*examples.near, *examples.spared]]
    own, others, near = ([one.pooled for one in group if one.pooled is not None] for group in groups)
    if not own:
        return torch.zeros(0)
    named, plain, rivals = (functional.normalize(torch.stack(group), dim=1) for group in (own, others, others + near))
    centre, fits, signals, noises = plain.mean(0), [], [], []
    for fold in range(_FOLDS):
        own_out, out = (torch.arange(len(group)) % _FOLDS == fold for group in (named, plain))
        fits.append(discriminant(named[~own_out].mean(0) - centre, plain[~out], 0.02))
        signals.append((named[own_out] - centre) @ fits[-1])
        noises.append((plain[out] - centre) @ fits[-1])
    unit = torch.cat(signals).mean().abs().clamp(min=1e-6)
    reading, noise = torch.stack(fits).mean(0) / unit, torch.cat(noises).std() / unit
    rival = ((rivals - centre) @ reading).max()
    threshold = max(rival + _MARGIN, _POOLED_SPREADS * noise, torch.tensor(0.5))
    if threshold > _MOST:  # this pooled vector does not tell the concept from other things
        reading, threshold = torch.zeros_like(reading), torch.tensor(1.0)
    return torch.cat([reading, torch.stack([-centre @ reading, threshold])])


def fit_router(encoder: CachedEncoder, examples: Examples) -> Router:
    """Its first patterns are `patterns(encoder, examples.mentions)`, in that order."""
    concept, normaliser, others = examples.concept, encoder.normaliser, [*examples.keep, *examples.near]
    prototypes, usuals = zip(*(_prototype(encoder, one) for one in patterns(encoder, examples.mentions)), strict=True)
    rivals = _best(prototypes, torch.cat([one.directions for one in others]), torch.cat([one.joined for one in others]))
    found = [
        (tokens, min(max(rival + _MARGIN * (usual - rival), _LEAST * usual), _MOST * usual), ERASE)
        for tokens, usual, rival in zip(prototypes, usuals, rivals, strict=True)
    ]
    if spared := patterns(encoder, examples.spared):
        named = torch.cat([mention.words() for mention in examples.mentions])
        own = [_prototype(encoder, pattern) for pattern in spared]
        rivals = _best([tokens for tokens, _ in own], normaliser.directions(named), normaliser.joined(named))
        for pattern, (tokens, usual), rival in zip(spared, own, rivals, strict=True):
            if sentences.without(concept, [pattern.mentions[0].spelling]):
                found.append((tokens, min(threshold for _, threshold, role in found if role == ERASE), RIVAL))
            else:
                found.append((tokens, min(rival + _KEEP_MARGIN * max(usual - rival, 0.02), 1.0), CONTAINER))
    return Router(
        normaliser,
        torch.cat([tokens for tokens, _, _ in found]).half(),
        torch.tensor([len(tokens) for tokens, _, _ in found]),
        torch.tensor([threshold for _, threshold, _ in found]),
        torch.tensor([role for _, _, role in found]),
        _pooled_reading(examples),
    )
