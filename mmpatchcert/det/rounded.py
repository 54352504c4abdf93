"""A quicker copy of a detector, whose costly layers are folded, laid out once and, in bfloat16, rounded."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from mmcv.cnn import Linear, fuse_conv_bn
from torch import Tensor, nn

from mmpatchcert.nn.precision import DTYPES, FrozenLinear, computing_in, frozen_convolution

TRANSFORMER = 'encoder', 'decoder'
FEED_FORWARD = 'ffn'


@torch.no_grad()
def _folded(backbone: nn.Module, device: torch.device) -> nn.Module:
    """With its BatchNorms folded into the convolutions. mmcv pairs them by the order in which they
    were declared, which is not every network's order of use, so the result is checked."""
    probe = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(device)
    try:
        folded = fuse_conv_bn(copy.deepcopy(backbone))
        if all((a - b).norm() <= 1e-3 * b.norm() for a, b in zip(folded(probe), backbone(probe))):
            return folded
    except (RuntimeError, AssertionError, TypeError):
        pass
    return copy.deepcopy(backbone)


class _Backbone(nn.Module):
    def __init__(self, backbone: nn.Module, device: torch.device, precision: str) -> None:
        super().__init__()
        self.backbone, self.precision = _folded(backbone, device), precision
        for layer in self.backbone.modules():
            if type(layer) is nn.Conv2d:
                layer.forward = frozen_convolution(layer, DTYPES[precision])  # type: ignore[method-assign,assignment]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with computing_in(self.precision, images.device):
            maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return tuple(features.float().contiguous() for features in maps)


def _product(layer: nn.Linear, precision: str) -> Callable[[Tensor], Tensor]:
    frozen = FrozenLinear(layer, DTYPES[precision])
    return lambda x: frozen(x).float()


def rounded(detector: Any, precision: str) -> Any:
    """The backbone and a transformer's feed-forward layers compute in ``precision``. Attention and the
    heads stay in float32, since they place the boxes."""
    quick, layers = copy.copy(detector), dict(detector._modules)
    quick._modules = layers
    if 'backbone' in layers and not any(  # mmcv's own operators need float32
        type(layer).__module__.startswith('mmcv.ops') for layer in detector.backbone.modules()
    ):
        layers['backbone'] = _Backbone(
            detector.backbone, detector.data_preprocessor.device, precision
        )
    for part in layers.keys() & TRANSFORMER:
        layers[part] = copy.deepcopy(layers[part])
        for name, layer in layers[part].named_modules():
            if type(layer) in (nn.Linear, Linear) and FEED_FORWARD in name:
                layer.forward = _product(layer, precision)
    return quick
