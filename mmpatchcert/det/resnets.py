"""MMDetection's plain ResNets, as stages that each see only a neighbourhood."""

from __future__ import annotations

from typing import Any

from mmdet.models.backbones import resnet, resnext
from mmdet.models.layers import ResLayer
from torch import nn

from mmpatchcert.nn.incremental import Stage

# Exact types: a subclass, a plugin or a deformable convolution may look further.
NETWORKS = resnet.ResNet, resnet.ResNetV1d, resnext.ResNeXt
LOCAL = (
    *NETWORKS, ResLayer, resnet.BasicBlock, resnet.Bottleneck, resnext.Bottleneck,
    nn.Sequential, nn.Conv2d, nn.ReLU, nn.Identity, nn.MaxPool2d, nn.AvgPool2d,
)  # fmt: skip


def _is_local(layer: nn.Module) -> bool:
    return type(layer) in LOCAL and getattr(layer, 'padding_mode', 'zeros') == 'zeros'


def local_stages(backbone: Any) -> tuple[list[Stage], list[int]] | None:
    """The stem and the blocks of a backbone whose BatchNorms are folded, and which of them give its
    outputs. ``None`` for any other network."""
    if type(backbone) not in NETWORKS or not all(map(_is_local, backbone.modules())):
        return None
    first = backbone.stem if backbone.deep_stem else (backbone.conv1, backbone.relu)
    stem = nn.Sequential(*first, backbone.maxpool)
    stages, outputs = [Stage.of(stem, stem)], []
    for number, name in enumerate(backbone.res_layers):
        # A block's children leave out the layers of its shortcut.
        stages += [Stage.of(block, block.children()) for block in getattr(backbone, name)]
        if number in backbone.out_indices:
            outputs.append(len(stages) - 1)
    return stages, outputs
