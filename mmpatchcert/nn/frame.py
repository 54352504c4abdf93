"""The objectness predictor's view of an image: the frame in which patches are sized by default."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

INPUT_SIZE = 416  # the long side, as in DetectorGuard's paper
MEAN = (123.675, 116.28, 103.53)
STD = (58.395, 57.12, 57.375)


def input_size(height: int, width: int, long_side: int) -> tuple[int, int]:
    scale = long_side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def to_input(image: np.ndarray | Tensor, long_side: int) -> Tensor:
    """A BGR or grey image ``[height, width, ...]`` of 0 to 255, as normalised RGB ``[3, h, w]``.

    This is the paper's letterbox without its padding. ``core.threat.Resampling`` describes the resize.
    """
    pixels = image if isinstance(image, Tensor) else torch.from_numpy(np.ascontiguousarray(image))
    pixels = torch.atleast_3d(pixels)
    size = input_size(pixels.shape[0], pixels.shape[1], long_side)
    planes = []
    for channel, mean, std in zip((2, 1, 0), MEAN, STD):  # one at a time bounds the memory
        plane = pixels[None, None, :, :, channel if pixels.shape[2] > 2 else 0].float().contiguous()
        planes.append((F.interpolate(plane, size, mode='bilinear', antialias=True) - mean) / std)
    return torch.cat(planes, 1)[0]
