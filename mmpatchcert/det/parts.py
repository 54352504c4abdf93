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
from torch import Tensor, nn

from mmpatchcert.det.wrapper import finite
from mmpatchcert.engine.configs import type_name
from mmpatchcert.errors import InputError
from mmpatchcert.nn.precision import computing_in


class _Rounded(nn.Module):
    """A backbone in bfloat16. The layers after it stay in float32, since they place the boxes."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        for layer in self.backbone.modules():
            if type(layer) is nn.Conv2d:  # once, where autocast would do it for every part
                layer.bfloat16().to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with computing_in('bfloat16', images.device):
            maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return tuple(features.float().contiguous() for features in maps)


class PartDetector:
    """Each part is cut from the source image first, and only then resized, at the whole image's scale.
    Parts never share a batch, so the boxes of one cannot depend on another.

    Args:
        pipeline: The detector's test pipeline.
        mode: ``'crop'`` the image to the part, or ``'blank'`` the rest. ``'auto'`` crops unless the
            detector may rely on a large input: one that is stretched to a fixed shape, or from whose
            tokens a two-stage DETR picks its queries.
    """

    def __init__(self, detector: Any, pipeline: Sequence[Mapping[str, Any]], mode: str) -> None:
        if mode not in ('auto', 'crop', 'blank'):
            raise InputError(f"mode is 'auto', 'crop' or 'blank'; got {mode!r}.")
        stretches = any(type_name(s) == 'Resize' and not s.get('keep_ratio') for s in pipeline)
        whole = stretches or getattr(detector, 'as_two_stage', False)
        self.mode = mode if mode != 'auto' else 'blank' if whole else 'crop'
        self.detector = detector
        done = 'Load', 'Inferencer', 'KeepSource'
        rest = [
            s for s in pipeline if not (type_name(s).startswith(done) or 'Resize' in type_name(s))
        ]
        with TRANSFORMS.switch_scope_and_registry('mmdet'):
            self.transform = Compose(copy.deepcopy(rest))
        self._rounded: dict[str, nn.Module] = {}

    def _run(self, batch: dict[str, Any], precision: str) -> InstanceData:
        detector = self.detector
        if precision == 'bfloat16' and hasattr(detector, 'backbone'):
            if not self._rounded:
                self._rounded['backbone'] = _Rounded(detector.backbone)
            detector = copy.copy(detector)
            detector._modules = {**detector._modules, **self._rounded}
        return detector.test_step(batch)[0].pred_instances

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
        found = self._run({key: [value] for key, value in packed.items()}, precision)
        found = InstanceData(**{key: found[key].cpu() for key in ('bboxes', 'scores', 'labels')})
        found = found[finite(found)]
        ends = torch.tensor(image.shape[1::-1] * 2)
        found.bboxes = (found.bboxes.float() + torch.tensor(origin * 2)).clamp(min=0).minimum(ends)
        return found
