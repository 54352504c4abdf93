"""Running any detector on a part of an image, in a way that no pixel outside it can affect."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import TRANSFORMS
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.det.rounded import remembering, rounded, with_own_layers
from mmpatchcert.det.wrapper import finite
from mmpatchcert.engine.configs import type_name
from mmpatchcert.errors import InputError
from mmpatchcert.nn.lanes import Result, in_lanes, lanes_for
from mmpatchcert.shims.allocator import release_freed_memory

BATCH_PIXELS = {'cuda': 2**23}  # a CPU gains nothing from a batch
LARGEST_BATCH = 32  # that mmcv's deformable convolutions take at any size
LIBRARIES = 'mmcv', 'mmdet', 'mmengine', 'mmpatchcert', 'mmpretrain', 'timm', 'torch', 'torchvision'
# These treat each image of a batch alone. A RoI head does not: it sums over the batch, and the shape of
# its products depends on every image's proposals.
BATCHED_HEADS = (
    'ATSSHead', 'DETRHead', 'FCOSHead', 'GFLHead', 'RetinaHead', 'RTMDetSepBNHead', 'YOLOV3Head',
    'YOLOXHead',
)  # fmt: skip
FIELDS = 'bboxes', 'scores', 'labels'


def _from_libraries(thing: object) -> bool:
    return type(thing).__module__.partition('.')[0] in LIBRARIES


def _keeps_images_apart(detector: torch.nn.Module) -> bool:
    """The libraries' layers do in evaluation, unless they normalise by the batch. Others are unknown."""
    head = getattr(detector, 'bbox_head', None)
    return type(head).__name__ in BATCHED_HEADS and all(
        _from_libraries(layer)
        and not layer.training
        and getattr(layer, 'track_running_stats', True)
        for layer in detector.modules()
    )


class PartDetector:
    """Each part is cut from the source image first, and only then resized, at the whole image's scale.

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

    def quick(self, precision: str) -> Any:
        if precision not in self.copies:
            self.copies[precision] = rounded(self.detector, precision)
        return self.copies[precision]

    def each_series(
        self,
        work: Callable[[PartDetector, Tensor], Result],
        series: Iterable[Tensor],
        precision: str,
    ) -> list[Result]:
        """Do ``work`` on each series of parts, with a copy of this object that reuses features from one
        part to the next. Each part must hold those before it, so that they saw no pixel that it hides."""
        first = self.quick(precision)
        if self.mode != 'blank' or remembering(first) is first:
            return [work(self, parts) for parts in series]
        copies = {name: self.quick(name) for name in (precision, 'float32')}
        steps = self.transform.transforms
        known = _keeps_images_apart(self.detector) and all(map(_from_libraries, steps))
        lanes = lanes_for(torch.empty(0)) if known else 1

        def run(parts: Tensor) -> Result:
            release_freed_memory()
            twin = copy.copy(self)
            twin.copies = {
                name: remembering(quick if lanes == 1 else with_own_layers(quick))
                for name, quick in copies.items()
            }
            return work(twin, parts)

        return in_lanes(run, series, lanes)

    def batches(self, image: np.ndarray, parts: Tensor, scale: Sequence[float]) -> Sequence[Tensor]:
        """The parts that may run together: they need no padding, and cannot affect one another."""
        room = BATCH_PIXELS.get(self.detector.data_preprocessor.device.type, 0)
        count = int(room / (image.shape[0] * image.shape[1] * scale[0] * scale[1]))
        shared = count > 1 and self.mode == 'blank' and _keeps_images_apart(self.detector)
        return parts.split(min(count, LARGEST_BATCH) if shared else 1)

    def _pack(self, image: np.ndarray, part: list[int], scale: Sequence[float]) -> dict[str, Any]:
        left, top, right, bottom = part
        pixels = image[top:bottom, left:right]
        if self.mode == 'blank':
            kept, pixels = pixels, np.zeros_like(image)
            pixels[top:bottom, left:right] = kept
        height, width = pixels.shape[:2]
        size = max(round(width * scale[0]), 1), max(round(height * scale[1]), 1)
        return self.transform({
            'img': mmcv.imresize(pixels, size), 'img_id': 0, 'img_path': None,
            'img_shape': size[::-1], 'ori_shape': (height, width),
            'scale_factor': (size[0] / width, size[1] / height),
        })  # fmt: skip

    def __call__(
        self, image: np.ndarray, parts: Tensor, scale: Sequence[float], precision: str
    ) -> InstanceData:
        """The finite boxes in one of ``batches``, on the CPU and clipped to the image, each with the
        index of its ``part``. ``parts`` holds rows of (x1, y1, x2, y2), and ``scale`` is what the
        pipeline multiplies the whole image's width and height by."""
        packed = [self._pack(image, part, scale) for part in parts.tolist()]
        inputs = torch.stack([one['inputs'] for one in packed])
        outputs = self.quick(precision).test_step({
            'inputs': list(inputs.to(self.detector.data_preprocessor.device)),
            'data_samples': [one['data_samples'] for one in packed],
        })  # fmt: skip
        each = [output.pred_instances for output in outputs[: len(parts)]]  # Trident gives more
        found = InstanceData(**{key: torch.cat([one[key] for one in each]).cpu() for key in FIELDS})
        found.part = torch.repeat_interleave(torch.tensor(list(map(len, each))))
        found = found[finite(found)]
        origins = parts[found.part, :2].repeat(1, 2) * (self.mode == 'crop')
        ends = torch.tensor(image.shape[1::-1] * 2)
        found.bboxes = (found.bboxes.float() + origins).clamp(min=0).minimum(ends)
        found.scores, found.labels = found.scores.float(), found.labels.long()
        return found
