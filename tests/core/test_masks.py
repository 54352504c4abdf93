import itertools
import math

import pytest
import torch

from mmpatchcert import InputError
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.masks import Masks


def square(pixels=224, token=16):
    return Geometry(*[Axis.sliding(pixels, math.ceil(pixels / token), token, token)] * 2)


@pytest.mark.parametrize(
    ('kernel', 'stride', 'padding'), [(16, 16, 0), (14, 14, 0), (32, 32, 5), (4, 4, 0), (12, 8, 2)]
)
def test_every_placement_lies_under_a_mask(kernel, stride, padding):
    for pixels, patch, per_axis in itertools.product(
        (97, 224, 230), (1, 2, 15, 16, 17, 18, 32, 33, 50), (None, 2, 3, 4, 6, 50)
    ):
        cells = math.ceil((pixels + padding - kernel) / stride) + 1
        axis = Axis.sliding(pixels, cells, kernel, stride, padding)
        masks = Masks.covering(Geometry(axis, square().cols), (patch, 8), per_axis)
        assert len(masks.rows) <= (per_axis or cells) and len(set(masks.rows.sum(1).tolist())) == 1
        seen = [
            {
                cell * stride - padding + i
                for cell in range(cells)
                if not run[cell]
                for i in range(kernel)
            }
            for run in masks.rows.tolist()
        ]
        for start in range(pixels - patch + 1):
            assert any(visible.isdisjoint(range(start, start + patch)) for visible in seen)
        assert masks.pixel_rows.tolist() == [
            [p not in visible for p in range(pixels)] for visible in seen
        ]


@pytest.mark.parametrize(
    ('patch', 'per_axis', 'shape', 'hidden'),
    [((32, 32), None, (12, 12), 9), ((33, 33), None, (12, 12), 9), ((34, 16), None, (11, 13), 8),
     ((32, 32), 6, (6, 6), 16), ((32, 32), 4, (4, 4), 25), ((300, 1), None, (1, 14), 14)],
)  # fmt: skip
def test_the_masks_are_as_small_as_they_can_be(patch, per_axis, shape, hidden):
    masks = Masks.covering(square(), patch, per_axis)
    assert masks.shape == shape
    assert set(masks.cells(torch.arange(len(masks))).sum((1, 2)).tolist()) == {hidden}


def test_masks_are_numbered_row_by_row():
    assert Masks.covering(square(), (32, 32)).box(14) == [32, 16, 80, 64]


def test_a_mask_must_leave_a_token():
    with pytest.raises(InputError, match='leave no token'):
        Masks.covering(square(), (200, 200))
