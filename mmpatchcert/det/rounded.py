"""A quicker copy of a detector, whose costly layers are folded and, in bfloat16, rounded."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmcv.cnn import Linear, fuse_conv_bn
from torch import Tensor, nn

from mmpatchcert.det.resnets import local_stages
from mmpatchcert.nn.incremental import Incremental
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
    def __init__(self, network: Callable[[Tensor], Sequence[Tensor]], precision: str) -> None:
        super().__init__()
        self.network, self.precision = network, precision

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with computing_in(self.precision, images.device):
            maps = self.network(images.contiguous(memory_format=torch.channels_last))
        return tuple(
            features.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            for features in maps
        )


def _product(layer: nn.Linear, precision: str) -> Callable[[Tensor], Tensor]:
    frozen = FrozenLinear(layer, DTYPES[precision])
    return lambda x: frozen(x).float()


def _with_layers(detector: Any, layers: dict[str, Any]) -> Any:
    twin = copy.copy(detector)
    twin._modules = layers
    return twin


def with_own_layers(detector: Any) -> Any:
    """For another thread, since some layers change their settings while they run. It shares the weights,
    and the detector's own hooks, which lead to the whole guarded model."""
    shared = {id(tensor): tensor for tensor in (*detector.parameters(), *detector.buffers())}
    return _with_layers(detector, copy.deepcopy(detector._modules, shared))


def rounded(detector: Any, precision: str) -> Any:
    """The backbone and a transformer's feed-forward layers compute in ``precision``. Attention and the
    heads stay in float32, since they place the boxes."""
    layers = dict(detector._modules)
    if 'backbone' in layers and not any(  # mmcv's own operators need float32
        type(layer).__module__.startswith('mmcv.ops') for layer in detector.backbone.modules()
    ):
        backbone = _folded(detector.backbone, detector.data_preprocessor.device)
        for layer in backbone.modules():
            if type(layer) is nn.Conv2d:
                layer.forward = frozen_convolution(layer, DTYPES[precision])  # type: ignore[method-assign,assignment]
        layers['backbone'] = _Backbone(backbone, precision)
    for part in layers.keys() & TRANSFORMER:
        layers[part] = copy.deepcopy(layers[part])
        for name, layer in layers[part].named_modules():
            if type(layer) in (nn.Linear, Linear) and FEED_FORWARD in name:
                layer.forward = _product(layer, precision)
    return _with_layers(detector, layers)


def remembering(quick: Any) -> Any:
    """A ``rounded`` detector whose backbone reuses its work on the last input, if it is a plain ResNet
    on a CPU. A GPU gains more from a batch."""
    backbone = getattr(quick, 'backbone', None)
    if not isinstance(backbone, _Backbone) or quick.data_preprocessor.device.type != 'cpu':
        return quick
    if not (local := local_stages(backbone.network)):
        return quick
    stages, outputs = local
    run = Incremental(stages)
    reusing = _Backbone(lambda x: [*map(run(x).__getitem__, outputs)], backbone.precision)
    return _with_layers(quick, {**quick._modules, 'backbone': reusing})
