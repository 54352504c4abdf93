"""Running any detector on a part of an image, in a way that no pixel outside it can affect."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import TRANSFORMS
from mmengine.structures import InstanceData

from mmpatchcert.det.rounded import rounded
from mmpatchcert.det.wrapper import finite
from mmpatchcert.engine.configs import type_name
from mmpatchcert.errors import InputError


class PartDetector:
    """Each part is cut from the source image first, and only then resized, at the whole image's scale.
    Parts never share a batch, so the boxes of one cannot depend on another.

    Args:
        pipeline: The detector's test pipeline.
        mode: ``'blank'`` the rest of the image, or ``'crop'`` it to the part.
    """

    def __init__(self, detector: Any, pipeline: Sequence[Mapping[str, Any]], mode: str) -> None:
        if mode not in ('blank', 'crop'):
            raise InputError(f"mode is 'blank' or 'crop'; got {mode!r}.")
        if mode == 'crop' and getattr(detector, 'as_two_stage', False):
            raise InputError(
                "mode='crop' leaves a two-stage DETR too few tokens to pick its queries from."
            )
        self.mode = mode
        self.detector = detector
        self.copies: dict[str, Any] = {}
        done = 'Load', 'Inferencer', 'KeepSource'
        rest = [
            s for s in pipeline if not (type_name(s).startswith(done) or 'Resize' in type_name(s))
        ]
        with TRANSFORMS.switch_scope_and_registry('mmdet'):
            self.transform = Compose(copy.deepcopy(rest))

    def __call__(
        self, image: np.ndarray, part: Sequence[int], scale: Sequence[float], precision: str
    ) -> InstanceData:
        """The finite boxes in ``part`` (x1, y1, x2, y2), on the CPU and clipped to the image.
        ``scale`` is what the pipeline multiplies the whole image's width and height by."""
        left, top, right, bottom = part
        pixels = image[top:bottom, left:right]
        if self.mode == 'blank':
            kept, pixels, origin = pixels, np.zeros_like(image), (0, 0)
            pixels[top:bottom, left:right] = kept
        else:
            origin = left, top
        height, width = pixels.shape[:2]
        size = max(round(width * scale[0]), 1), max(round(height * scale[1]), 1)
        packed = self.transform({
            'img': mmcv.imresize(pixels, size), 'img_id': 0, 'img_path': None,
            'img_shape': size[::-1], 'ori_shape': (height, width),
            'scale_factor': (size[0] / width, size[1] / height),
        })  # fmt: skip
        if precision not in self.copies:
            self.copies[precision] = rounded(self.detector, precision)
        batch = {key: [value] for key, value in packed.items()}
        found = self.copies[precision].test_step(batch)[0].pred_instances
        found = InstanceData(**{key: found[key].cpu() for key in ('bboxes', 'scores', 'labels')})
        found = found[finite(found)]
        ends = torch.tensor(image.shape[1::-1] * 2)
        found.bboxes = (found.bboxes.float() + torch.tensor(origin * 2)).clamp(min=0).minimum(ends)
        return found
