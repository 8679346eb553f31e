"""Fit a router: choose each pattern's threshold, so that it finds the concept and leaves the retain set alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from ..concepts import sentences
from .cached_encoder import CachedEncoder
from .examples import Examples
from .patterns import Pattern, group_into_patterns
from .probes import LinearProbe, discriminant
from .router import Role, Router, scores_of_each
from .settings import ROUTER

_LEAST_CONTAINER_GAP = 0.02


def one_sentence_score(patterns: Sequence[Pattern]) -> float:
    """Estimate what a pattern that was made from one sentence scores on others, from the patterns that have several."""
    several = [pattern for pattern in patterns if not pattern.has_one_sentence]
    return fmean(pattern.pairwise_score() / float(pattern.training_scores().mean()) for pattern in several)


@dataclass(frozen=True)
class ExpectedScores:
    """What a pattern is expected to give new mentions, going by held-out sentences from the user's encoder."""

    usual: float
    lowest: float

    @classmethod
    def of(cls, pattern: Pattern, if_one_sentence: float) -> "ExpectedScores":
        if pattern.is_bare:
            return cls(ROUTER.bare_score, ROUTER.bare_score)
        if pattern.has_one_sentence:
            return cls(if_one_sentence, if_one_sentence)
        scores = pattern.held_out_scores()
        return cls(float(scores.mean()), float(scores.min()))


def concept_threshold(expected: ExpectedScores, best_retained: float) -> float:
    """Place a threshold between a pattern's best score on the retain set and its usual score on the concept.

    Where the two overlap, finding the concept matters more. If a held-out mention would be missed, or nearly so, the
    threshold comes down below it, as far as the retain set allows.
    """
    usual = expected.usual
    threshold = best_retained + ROUTER.threshold_position * (usual - best_retained)
    threshold = min(max(threshold, ROUTER.min_threshold_ratio * usual), ROUTER.max_threshold_ratio * usual)
    return min(threshold, max(expected.lowest - ROUTER.recall_gap, best_retained + ROUTER.retain_gap))


def _best_scores(patterns: Sequence[Pattern], directions: Tensor, continues_word: Tensor) -> list[float]:
    """Return each pattern's best score anywhere in the tokens."""
    prototypes = [pattern.prototypes() for pattern in patterns]
    return [float(scores.max()) for scores in scores_of_each(prototypes, directions, continues_word)]


def fit_pooled_probe(named: Tensor, ordinary: Tensor, hard_negatives: Tensor) -> LinearProbe:
    """Fit Fisher's discriminant to pooled vectors [sentences, width], with a threshold that only the concept reaches.

    The probe is the mean of several folds. Its scale and its noise come from the sentences that each fold left out.
    """
    named, ordinary, hard_negatives = (functional.normalize(group) for group in (named, ordinary, hard_negatives))
    centre = ordinary.mean(0)
    folds, signals, noises = [], [], []
    for fold in range(ROUTER.pooled_folds):
        named_out = torch.arange(len(named)) % ROUTER.pooled_folds == fold
        ordinary_out = torch.arange(len(ordinary)) % ROUTER.pooled_folds == fold
        weights = discriminant(named[~named_out].mean(0) - centre, ordinary[~ordinary_out], ROUTER.pooled_shrinkage)
        folds.append(weights)
        signals.append((named[named_out] - centre) @ weights)
        noises.append((ordinary[ordinary_out] - centre) @ weights)

    signal = torch.cat(signals).mean().abs().clamp(min=1e-6)
    weights, noise = torch.stack(folds).mean(0) / signal, float(torch.cat(noises).std() / signal)
    best_ordinary = float(((ordinary - centre) @ weights).quantile(1 - ROUTER.pooled_outliers))
    best_hard = float(((hard_negatives - centre) @ weights).max())
    threshold = max(max(best_ordinary, best_hard) + ROUTER.pooled_gap, ROUTER.pooled_spreads * noise, 0.5)
    return LinearProbe(weights, float(-centre @ weights), threshold)


def _pooled_probe(examples: Examples) -> LinearProbe | None:
    named = [one.pooled for one in examples.mentions if one.pooled is not None and not one.is_cut]
    ordinary = [one.pooled for one in examples.ordinary if one.pooled is not None]
    hard = [one.pooled for one in examples.namesakes if one.pooled is not None]
    hard += [one.pooled for one in examples.hard_negatives if one.pooled is not None]
    return fit_pooled_probe(torch.stack(named), torch.stack(ordinary), torch.stack(hard)) if named else None


def _protecting_thresholds(
    encoder: CachedEncoder,
    examples: Examples,
    patterns: Sequence[Pattern],
    if_one_sentence: float,
    rival_threshold: float,
) -> list[tuple[float, Role]]:
    """Give each hard negative's pattern its threshold and its role."""
    if not patterns:
        return []
    named = torch.cat([mention.unpadded_states() for mention in examples.mentions])
    on_concept = _best_scores(patterns, encoder.normaliser.directions(named), encoder.normaliser.continues_word(named))
    found = []
    for pattern, best_on_concept in zip(patterns, on_concept, strict=True):
        if sentences.names(examples.concept, pattern.spelling):
            gap = max(ExpectedScores.of(pattern, if_one_sentence).usual - best_on_concept, _LEAST_CONTAINER_GAP)
            found.append((min(best_on_concept + ROUTER.container_margin * gap, 1.0), Role.CONTAINER))
        else:
            found.append((rival_threshold, Role.RIVAL))
    return found


def fit_router(encoder: CachedEncoder, examples: Examples) -> tuple[Router, list[Pattern]]:
    """Return the router, and the concept's own patterns in the order in which the router numbers them."""
    own = group_into_patterns(encoder, examples.mentions)
    if_one_sentence = one_sentence_score(own)
    retained = [*examples.ordinary, *examples.namesakes]
    best_retained = _best_scores(
        own, torch.cat([one.directions for one in retained]), torch.cat([one.continues_word for one in retained])
    )
    thresholds = [
        concept_threshold(ExpectedScores.of(pattern, if_one_sentence), best)
        for pattern, best in zip(own, best_retained, strict=True)
    ]
    protecting = group_into_patterns(encoder, examples.hard_negatives)
    protections = _protecting_thresholds(encoder, examples, protecting, if_one_sentence, min(thresholds))

    prototypes = [pattern.prototypes() for pattern in (*own, *protecting)]
    router = Router(
        encoder.normaliser,
        torch.cat(prototypes).half(),
        torch.tensor([len(tokens) for tokens in prototypes]),
        torch.tensor([*thresholds, *(threshold for threshold, _ in protections)]),
        torch.tensor([Role.CONCEPT] * len(own) + [role for _, role in protections]),
        _pooled_probe(examples),
    )
    return router, own
