"""BagNet (Brendel and Bethge, 2019): a ResNet-50 in which cell i sees pixels [8i, 8i + r)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.errors import InputError
from mmpatchcert.nn.views import ViewBackbone

STRIDE = 8
WIDE_STAGES = {9: 2, 17: 3, 33: 4}  # receptive field: how many stages open with a 3x3 convolution


class _Bottleneck(nn.Module):
    """Layer names are those of the published checkpoints."""

    def __init__(self, inputs: int, width: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        # oneDNN corrupts memory in the gradient of a narrow, strided 1x1 convolution on channels last.
        # Such layers get every second pixel instead, which is the same.
        self.stride, self.skip = stride, stride if kernel == 1 else 1
        self.conv2 = nn.Conv2d(width, width, kernel, stride // self.skip, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != 4 * width:
            projection = nn.Conv2d(inputs, 4 * width, 1, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(4 * width))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn1(self.conv1(x)).relu_()[..., :: self.skip, :: self.skip]
        branch = self.bn3(self.conv3(self.bn2(self.conv2(branch)).relu_()))
        height, width = branch.shape[-2:]
        return branch.add_(
            self.downsample(x[..., :: self.stride, :: self.stride])[..., :height, :width]
        ).relu_()


class BagNet(ViewBackbone):
    """
    Args:
        receptive_field: 9, 17 or 33 pixels.
        width: Channels of the first stage; 64 in the published networks.
        depths: Blocks in each of the four stages.
    """

    def __init__(
        self, receptive_field: int = 33, width: int = 64, depths: Sequence[int] = (3, 4, 6, 3)
    ) -> None:
        super().__init__()
        if receptive_field not in WIDE_STAGES:
            raise InputError(f"BagNet's receptive field is 9, 17 or 33; got {receptive_field}.")
        if len(depths) != 4 or min(depths) < 1:
            raise InputError(f'BagNet needs four depths of 1 or more; got {depths}.')
        self.receptive_field = receptive_field
        self.conv1 = nn.Conv2d(3, width, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        channels, stages = width, []
        for stage, (depth, stride) in enumerate(zip(depths, (2, 2, 2, 1))):
            inner, kernel = width << stage, 3 if stage < WIDE_STAGES[receptive_field] else 1
            blocks = [_Bottleneck(channels, inner, kernel, stride)]
            channels = 4 * inner
            blocks += [_Bottleneck(channels, inner, 1, 1) for _ in range(depth - 1)]
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.out_channels = channels

    def geometry(self, height: int, width: int) -> Geometry:
        field = self.receptive_field
        return Geometry(*(
            Axis.sliding(pixels, max(pixels - field, 0) // STRIDE + 1, field, STRIDE)
            for pixels in (height, width)
        ))  # fmt: skip

    def forward(self, images: Tensor) -> Tensor:
        short_y, short_x = (max(self.receptive_field - side, 0) for side in images.shape[-2:])
        x = F.pad(images, (0, short_x, 0, short_y)).contiguous(memory_format=torch.channels_last)
        # Nothing lies between the first two convolutions, and as one they read 3 channels, not many.
        stem = F.conv2d(self.conv2.weight, self.conv1.weight.transpose(0, 1))
        x = self.bn1(F.conv2d(x, stem)).relu_()
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return x.permute(0, 2, 3, 1)[:, None]


def split_published(checkpoint: Mapping) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The backbone's and the last layer's weights in a BagNet's or DetectorGuard's authors' file."""
    weights = checkpoint.get('model_state_dict', checkpoint)
    weights = {name.removeprefix('module.'): value for name, value in weights.items()}
    last = {
        part: weights.pop(f'fc.{part}') for part in ('weight', 'bias') if f'fc.{part}' in weights
    }
    return weights, last
