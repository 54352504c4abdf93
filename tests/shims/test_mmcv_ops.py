"""On the classic stack these expectations are checked against the compiled operators."""

import sys

import pytest
import torch
import torch.nn.functional as F
from mmcv import ops

from mmpatchcert import InputError


def test_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_roi_align_and_its_gradient():
    features = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    pooled = ops.RoIAlign(2)(features, torch.tensor([[0.0, 0, 0, 4, 4]]))
    pooled.sum().backward()
    assert torch.allclose(pooled, F.avg_pool2d(features, 2)) and (features.grad == 0.25).all()


@torch.no_grad()
def test_deformable_convolutions_without_offsets_are_plain_ones():
    x, offsets = torch.randn(1, 2, 5, 6), torch.zeros(1, 18, 3, 3)
    plain, gated = ops.DeformConv2d(2, 4, 3, 2, 1), ops.ModulatedDeformConv2d(2, 4, 3, 2, 1)
    torch.testing.assert_close(plain(x, offsets), F.conv2d(x, plain.weight, None, 2, 1))
    torch.testing.assert_close(
        gated(x, offsets, offsets[:, :9] + 1), F.conv2d(x, gated.weight, gated.bias, 2, 1)
    )


@pytest.mark.skipif(hasattr(sys.modules['mmcv._ext'], '__file__'), reason='mmcv is compiled')
def test_an_operator_without_a_stand_in_names_what_it_needs():
    with pytest.raises(InputError, match='softnms.*full mmcv'):
        ops.soft_nms(torch.rand(2, 4), torch.rand(2))


@pytest.mark.skipif(hasattr(sys.modules['mmcv._ext'], '__file__'), reason='mmcv is compiled')
@torch.no_grad()
def test_a_nan_offset_gives_nan_at_its_own_place():
    offsets = torch.zeros(1, 18, 3, 3)
    offsets[0, :, 1, 2] = torch.nan
    output = ops.DeformConv2d(2, 4, 3, 2, 1)(torch.randn(1, 2, 5, 6), offsets)
    assert torch.equal(output.isnan(), offsets[:, :4].isnan())
