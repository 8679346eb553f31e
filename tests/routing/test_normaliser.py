"""The normaliser, on made-up hidden states whose structure is known."""

import pytest
import torch
from torch.nn import functional

from erasure.routing.normaliser import LabelledTokens, Normaliser, fit_normaliser
from erasure.routing.settings import ROUTER

WIDTH, WORDS, PADDING = 128, 12, 4
AXES = torch.eye(WIDTH)
START, SHARED, CONTINUES, PAD = AXES[:4]
"""The start token, what all text has in common, and the marks of a word's later tokens and of padding."""
EMPTY = torch.stack([START, PAD]) * 5


def sentence(generator, mark=2.0):
    words = torch.randn(WORDS, WIDTH, generator=generator) * 0.3
    words[:, :4] *= 0.3
    words[:, 4] *= 30  # one huge channel, as in a language model
    continues = torch.rand(WORDS, generator=generator) < 0.3
    words += 2 * SHARED + mark * continues[:, None] * CONTINUES
    padding = 5 * PAD + 0.1 * torch.randn(PADDING, WIDTH, generator=generator)
    return LabelledTokens(
        torch.cat([EMPTY[:1], words, padding]),
        functional.pad(continues, (1, PADDING)),
        torch.arange(1 + WORDS + PADDING) > WORDS,
    )


def sentences(seed, **options):
    generator = torch.Generator().manual_seed(seed)
    return [sentence(generator, **options) for _ in range(400)]


@pytest.fixture(scope="module")
def normaliser():
    return fit_normaliser(EMPTY, sentences(0), sentences(4))


@pytest.fixture(scope="module")
def unseen():
    return sentences(1)


def test_unrelated_words_become_orthogonal_although_they_share_a_direction_and_a_huge_channel(normaliser, unseen):
    words = torch.cat([one.hidden_states[1 : 1 + WORDS] for one in unseen[:20]])
    before, after = functional.normalize(words), normaliser.directions(words)
    assert (before[1:] * before[:-1]).sum(1).abs().mean() > 0.4
    assert (after[1:] * after[:-1]).sum(1).abs().mean() < 0.12


@pytest.mark.parametrize("weight", [0.3, 1.7])
def test_a_prompt_weight_does_not_change_a_direction(normaliser, unseen, weight):
    word = unseen[0].hidden_states[3]
    weighted = EMPTY[1] + weight * (word - EMPTY[1])  # the host's formula
    assert normaliser.directions(weighted) @ normaliser.directions(word) > 0.999


def test_a_word_that_goes_on_is_recognised(normaliser, unseen):
    tokens = LabelledTokens.join(unseen)
    assert (normaliser.continues_word(tokens.hidden_states) == tokens.continues_word).float().mean() > 0.99


def test_on_an_encoder_that_hardly_marks_words_the_probe_still_rarely_rules_a_match_out():
    training, calibration, new = (sentences(seed, mark=0.15) for seed in (2, 3, 5))
    weak, tokens = fit_normaliser(EMPTY, training, calibration), LabelledTokens.join(new)
    mistakes = weak.continues_word(tokens.hidden_states)[~tokens.continues_word]
    assert mistakes.float().mean() < 4 * ROUTER.veto_error_rate


def test_padding_starts_a_safe_distance_after_the_last_word(normaliser, unseen):
    words = unseen[0].hidden_states[: 1 + WORDS]
    assert normaliser.padding_start(torch.cat([words, 5 * PAD.expand(60, -1)])) == len(words) + ROUTER.padding_slack
    assert normaliser.padding_start(torch.cat([words, 5 * PAD.expand(3, -1)])) == len(words) + 2
    assert normaliser.padding_start(words) == len(words)


def test_another_encoders_prompt_is_told_from_its_own(normaliser, unseen):
    own = unseen[0].hidden_states
    assert normaliser.is_from_own_encoder(own)
    assert not normaliser.is_from_own_encoder(own.roll(40, dims=1))
    assert not normaliser.is_from_own_encoder(own[:, :64])


def test_it_comes_back_from_its_tensors_unchanged(normaliser, unseen):
    stored = Normaliser.from_tensors(normaliser.to_tensors())
    assert torch.equal(stored.directions(unseen[0].hidden_states), normaliser.directions(unseen[0].hidden_states))
