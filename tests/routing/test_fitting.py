"""Thresholds and probes, on made-up samples whose scores are known."""

import pytest
import torch
from torch.nn import functional

from erasure.routing.fitting import ExpectedScores, concept_threshold, fit_pooled_probe
from erasure.routing.patterns import Pattern
from erasure.routing.router import score

WIDTH = 256
WORD = torch.eye(WIDTH)[:2]


def mentions(count, noise, seed):
    """Make two-token mentions whose contexts disturb them by up to `noise` times their own length."""
    generator = torch.Generator().manual_seed(seed)
    disturbance = functional.normalize(torch.randn(count, 2, WIDTH, generator=generator), dim=-1)
    return functional.normalize(WORD + noise * torch.rand(count, 1, 1, generator=generator) * disturbance, dim=-1)


def pattern(samples):
    return Pattern("word", 0, slice(None), False, samples, torch.arange(len(samples)), samples.mean((0, 1)))


def new_scores(fitted, noise):
    return score((mentions(2000, noise, seed=1) * fitted.prototypes()).sum(-1), fitted.prototypes())


def test_held_out_scores_predict_new_mentions_where_training_scores_flatter():
    few = [pattern(mentions(4, 3.0, seed)) for seed in range(2, 62)]
    held_out, training, new = (
        float(torch.cat([scores(one) for one in few]).mean())
        for scores in (Pattern.held_out_scores, Pattern.training_scores, lambda one: new_scores(one, 3.0))
    )
    assert held_out == pytest.approx(new, abs=0.05)
    assert training > new + 0.15


def test_calibration_finds_the_mentions_of_a_noisy_encoder_that_the_fixed_shares_would_hide():
    fitted = pattern(mentions(30, 2.0, seed=0))
    expected, new = ExpectedScores.of(fitted, if_one_sentence=0), new_scores(fitted, 2.0)
    uncalibrated = ExpectedScores(expected.usual, lowest=1)
    assert (new >= concept_threshold(uncalibrated, best_retained=0.2)).float().mean() < 0.9
    assert (new >= concept_threshold(expected, best_retained=0.2)).float().mean() > 0.97


@pytest.mark.parametrize(
    ("best_retained", "lowest", "expected"),
    [
        (0.2, 0.95, 0.72),  # a steady encoder keeps a high threshold
        (0.7, 0.95, 0.76),  # a fifth of the way from the retain set to the usual score
        (0.95, 0.95, 0.85),  # where the two overlap, the concept is still found
        (0.2, 0.5, 0.48),
        (0.5, 0.3, 0.58),  # calibration stays clear of the retain set
    ],
)
def test_a_threshold_lies_between_the_retain_set_and_the_usual_score(best_retained, lowest, expected):
    assert concept_threshold(ExpectedScores(1.0, lowest), best_retained) == pytest.approx(expected)


@pytest.mark.parametrize(("signal", "found"), [(12.0, 1), (0.0, 0)])
def test_the_pooled_probe_fires_on_new_prompts_only_if_the_vector_really_shows_the_concept(signal, found):
    generator = torch.Generator().manual_seed(0)
    named, ordinary, hard, new_named, new_ordinary = torch.randn(5, 300, 64, generator=generator) + 3
    concept = signal * torch.eye(64)[0]
    probe = fit_pooled_probe(named + concept, ordinary, hard)

    def rate(vectors):
        return float((probe.read(functional.normalize(vectors)) >= probe.threshold).float().mean())

    assert rate(new_named + concept) == pytest.approx(found, abs=0.1)
    assert rate(new_ordinary) == 0
