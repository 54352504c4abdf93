"""Transforms that set how large the picture is in a classifier's input."""

from __future__ import annotations

from typing import Any

import mmcv
import mmpretrain.datasets as toolbox
import numpy as np
from mmcv.transforms import BaseTransform

from mmpatchcert.errors import InputError
from mmpatchcert.registry import TRANSFORMS


@TRANSFORMS.register_module()
class ResizeEdge(toolbox.ResizeEdge):
    """Leaves an image alone whose short side is from ``keep_from`` to ``scale``. Such a file has been
    prepared for the network already, and enlarging it before the crop would cut its border off twice."""

    def __init__(self, *, keep_from: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keep_from = keep_from

    def transform(self, results: dict) -> dict:
        prepared = self.keep_from <= min(results['img'].shape[:2]) <= self.scale
        return results if prepared else super().transform(results)


@TRANSFORMS.register_module()
class RescaleAndPad(BaseTransform):
    """Shrinks the picture to ``scale`` times its sides, in the middle of a frame of its old size.

    Put it straight after loading. The PatchCensor paper's CIFAR-10 at 20 pixels is ``scale=20 / 32``.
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
