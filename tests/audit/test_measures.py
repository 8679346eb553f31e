"""The formulas, against the figures that the papers print and against other implementations."""

import pytest
import torch
from skimage import data
from skimage.metrics import structural_similarity

from erasure.audit import measures
from erasure.audit.judge import is_ruined
from erasure.audit.vlm import verdict

CAT = torch.from_numpy(data.chelsea()) / 255


@pytest.mark.parametrize(
    ("e", "s", "g", "printed"), [(0, 99.56, 0, 99.85), (0.5, 99.78, 0.33, 99.65), (0.5, 99.53, 0.92, 99.37)]
)
def test_h_o_gives_maproutes_table_1(e, s, g, printed):
    assert 100 * measures.h_o(e / 100, s / 100, g / 100) == pytest.approx(printed, abs=0.01)


@pytest.mark.parametrize(
    ("e", "s", "printed"), [(0, 91.16, 95.38), (0, 91.44, 95.53), (0, 90.16, 94.83), (9.5, 81.83, 85.95)]
)
def test_h_c_gives_maproutes_table_2(e, s, printed):
    assert 100 * measures.h_c(e / 100, s / 100) == pytest.approx(printed, abs=0.01)


@pytest.mark.parametrize(("e", "s", "printed"), [(13.88, 26.09, 12.21), (17.78, 26.09, 8.31), (18.9, 26.17, 7.27)])
def test_h_a_gives_maproutes_table_3(e, s, printed):
    assert measures.h_a(e, s) == pytest.approx(printed, abs=0.01)


def test_locality_and_intervals_have_the_values_worked_out_by_hand():
    region, hard, soft = torch.tensor([[1.0, 1, 0, 0], [0, 1, 1, 0], [0.5, 1, 0.5, 0]])
    assert measures.locality(hard, soft, region) == pytest.approx((1 / 3, 0.6, 3 / 7))
    assert measures.rate(8, 10).text() == "0.80 (0.49-0.94)"
    assert measures.mean([1.0, 2.0, 3.0]).text() == "2.00 (-0.48-4.48)"


def test_ssim_is_scikit_images():
    other = CAT.roll(2, 1)
    options = {"channel_axis": 2, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    found = measures.similarity(CAT, other)
    assert found["ssim"] == pytest.approx(structural_similarity(CAT.numpy(), other.numpy(), **options), abs=0.01)
    assert found["ssim"] < found["ms_ssim"] < 1
    assert measures.similarity(CAT[:64, :64], CAT[:64, :64]) == {"ssim": 1, "ms_ssim": 1}


def test_blank_noisy_and_broken_pictures_are_ruined_and_a_photo_is_not():
    noise = torch.rand(64, 64, 3, generator=torch.Generator().manual_seed(0))
    assert [*map(is_ruined, (CAT, noise, noise * 0, CAT * torch.nan))] == [False, True, True, True]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("Yes.", "present"), ("**No**", "absent"), ("<think>yes?</think>\nno, it is not", "absent"),
     ("No idea", "unsure"), ("Not sure", "unsure"), ("unsure", "unsure"), ("", "unsure")],
)  # fmt: skip
def test_only_a_plain_no_from_a_language_model_is_absent(answer, expected):
    assert verdict(answer) == expected
