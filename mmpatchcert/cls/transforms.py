"""The transform of the PatchCensor paper's study of small regions of interest."""

from __future__ import annotations

import mmcv
import numpy as np
from mmcv.transforms import BaseTransform

from mmpatchcert.errors import InputError
from mmpatchcert.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RescaleAndPad(BaseTransform):
    """Shrinks the picture to ``scale`` times its sides, in the middle of a frame of its old size.

    Put it straight after loading. The paper's CIFAR-10 at 20 pixels is ``scale=20 / 32``.
    """

    def __init__(self, scale: float, pad_val: float = 0) -> None:
        if not 0 < scale <= 1:
            raise InputError(f'RescaleAndPad takes a scale above 0 and at most 1; got {scale}.')
        self.scale, self.pad_val = scale, pad_val

    def transform(self, results: dict) -> dict:
        image = results['img']
        sides = np.array(image.shape[1::-1])
        inner = np.maximum(np.round(sides * self.scale).astype(int), 1)
        (left, top), (width, height) = (sides - inner) // 2, inner.tolist()
        results['img'] = np.full_like(image, self.pad_val)
        shrunk = mmcv.imresize(image, (width, height), interpolation='area')
        results['img'][top : top + height, left : left + width] = shrunk
        if results.get('bbox') is not None:
            corners = np.reshape(results['bbox'], (2, 2)) * inner / sides + (left, top)
            results['bbox'] = corners.flatten().tolist()
        return results
