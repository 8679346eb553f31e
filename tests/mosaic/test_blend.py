import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from erasure.mosaic import blend
from erasure.mosaic.schedule import Schedule
from erasure.mosaic.settings import MosaicSettings
from erasure.reporting.errors import ErasureError


def test_discrepancy_is_the_length_over_a_whole_token():
    differences = torch.zeros(1, 1, 2, 2, 4)
    differences[0, 0, 0, 0, 0], differences[0, 0, 1, 1, 1], differences[0, 0, 0, 1, 3] = 3, -4, 2
    assert blend.discrepancy(differences, 2).flatten().tolist() == pytest.approx([5, 2])


def test_normalising_runs_from_the_10th_to_the_90th_percentile():
    values = blend.normalised(torch.arange(11.0).view(1, 1, 1, 11)).flatten()
    assert values[[0, 1, 5, 9, 10]].tolist() == pytest.approx([0, 0, 0.5, 1, 1], abs=1e-5)


def test_two_owners_share_a_token_and_the_base_keeps_the_rest():
    branches = torch.tensor([[10.0, 10, 10], [20, 20, 20]]).view(2, 1, 1, 1, 3)
    owned = torch.tensor([[True, True, False], [False, True, False]]).view(2, 1, 1, 3)
    assert blend.blend(torch.ones(1, 1, 1, 3), branches, owned).flatten().tolist() == [10, 15, 1]


@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9), st.floats(0.01, 0.99))
def test_masks_of_any_size_ignore_other_images_and_idle_branches(seed, count, height, width, threshold):
    differences = torch.randn(count, 2, 4, height, width, generator=torch.Generator().manual_seed(seed))
    differences[:, 1] *= 100

    def masks(values):
        return blend.to_latent(blend.masks(blend.discrepancy(values, 2), threshold), 2, height, width)

    together = masks(differences)
    assert together.shape == (count, 2, height, width)
    assert torch.equal(together[:, :1], masks(differences[:, :1]))
    with_idle = masks(torch.cat([differences, torch.zeros_like(differences[:1])]))
    assert torch.equal(with_idle[:-1], together)
    assert not with_idle[-1].any()
    assert threshold < 0.5 or together.sum(0).max() <= 1


def test_exact_mode_blends_the_papers_22_of_28_steps_and_the_default_a_quarter():
    sigmas = torch.linspace(1, 0, 29)
    assert Schedule(MosaicSettings(mode="exact"), sigmas).blended == list(range(22))
    assert Schedule(MosaicSettings(), sigmas).blended == list(range(7))


@pytest.mark.parametrize(
    "settings",
    [{"mode": "exact", "end_percent": 0.01}, {"mode": "exact", "start_percent": 0.7}, {"start_percent": 0.9}],
)
def test_a_window_too_narrow_to_erase_is_refused(settings):
    with pytest.raises(ErasureError, match=r"only \d of this run's 28 steps.*Widen the window"):
        Schedule(MosaicSettings(**settings), torch.linspace(1, 0, 29))


@pytest.mark.parametrize("threshold", [0, 1, float("nan")])
def test_a_threshold_that_masks_all_or_nothing_is_refused(threshold):
    with pytest.raises(ErasureError, match="threshold"):
        MosaicSettings(threshold=threshold)


def test_an_uncertain_branch_takes_what_it_dominates_and_shrinks_no_other_ratio():
    sure, uncertain = torch.tensor([[0.0, 0, 0, 4, 4, 4], [3, 3, 3, 3, 9, 9]])
    lengths = torch.stack([sure, uncertain.index_fill(0, torch.tensor([3]), 5)]).view(2, 1, 1, 6)
    assert blend.masks(lengths, 0.5).flatten(1).tolist() == [[0] * 6, [0, 0, 0, 0, 1, 1]]
    tiered = blend.tiered_masks(lengths, torch.tensor([[False], [True]]), 0.5)
    assert tiered.flatten(1).tolist() == [[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 1]]
