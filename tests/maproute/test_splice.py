import pytest
import torch

from erasure.maproute.splice import Splice, spliced
from erasure.routing.prompt import reordered_mask

ROWS = torch.arange(8.0)[:, None]


def splice(start, stop, *values):
    return Splice(start, stop, torch.tensor(values).float().view(-1, 1))


@pytest.mark.parametrize(
    ("splices", "end", "expected"),
    [
        ([splice(2, 3, -1)], 6, [0, 1, -1, 3, 4, 5, 6, 7]),
        ([splice(1, 4, -1)], 6, [0, -1, 4, 5, 6, 7, 7, 7]),
        ([splice(1, 3)], 6, [0, 3, 4, 5, 6, 7, 7, 7]),
        ([splice(1, 2, -1, -2, -3)], 6, [0, -1, -2, -3, 2, 3, 4, 5]),
        ([splice(1, 2, -1, -2, -3)], 7, [0, -1, -2, -3, 2, 3, 4, 5, 6]),
        ([splice(1, 2, -1, -2)], 8, [0, -1, -2, 2, 3, 4, 5, 6, 7]),
        ([splice(1, 4, -1)], 8, [0, -1, 4, 5, 6, 7]),
        ([splice(2, 3, -1), splice(1, 3, -2), splice(4, 5, -3)], 8, [0, -2, 3, -3, 5, 6, 7]),
    ],
)
def test_padding_takes_up_the_difference_and_no_word_is_lost(splices, end, expected):
    assert spliced(ROWS, splices, end)[0].flatten().tolist() == expected


def test_attention_masks_follow_their_rows():
    order = torch.tensor([[0, 1, 1, 2]])
    assert reordered_mask(torch.tensor([[1, 1, 0]]), order, 3).tolist() == [[1, 1, 1, 0]]
    square = torch.arange(16).view(1, 4, 4)  # three rows of text, and one of the image
    assert reordered_mask(square, order, 3)[0, 2].tolist() == [4, 5, 5, 6, 7]
