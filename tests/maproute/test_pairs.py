import pytest
import torch

from erasure.concepts.encoding import Passage
from erasure.maproute.pairs import aligned


def passage(length):
    """Rows that hold their own index, with a phrase of `length` tokens from row 2 on."""
    return Passage(torch.arange(8), (0,) * length, 2, 2 + length, 4 + length)


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (1, 1, [0, 1, 2, 3, 4, 5, 6, 7]),
        (3, 1, [0, 1, 7, 7, 2, 3, 4, 5]),
        (4, 2, [0, 1, 7, 7, 2, 3, 4, 5]),
        (1, 3, [0, 1, 4, 5, 6, 7, 7, 7]),
        (2, 0, [0, 1, 7, 7, 2, 3, 4, 5]),
    ],
)
def test_the_prefix_stays_spare_rows_become_padding_and_the_rest_shifts(own, other, expected):
    assert aligned(passage(own), passage(other)).tolist() == expected
