"""The one transform that ``guard()`` adds to a detector's test pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from mmpatchcert.errors import InputError
from mmpatchcert.registry import TRANSFORMS

MAX_OBJECTS = 10_000


def annotations_of(
    info: Mapping[str, Any], size: tuple[int, int], relative_boxes: bool = False
) -> dict[str, np.ndarray]:
    """``boxes``, ``labels`` and ``ignored`` of a data set's entry, whose image has this size.

    They come from the entry itself, so they are in source pixels whatever the order of transforms.
    """
    name, stated = info.get('img_path'), (info.get('height'), info.get('width'))
    if all(stated) and stated != size:
        raise InputError(
            f'{name} is {size[1]}x{size[0]} pixels, but its annotation says {stated[1]}x{stated[0]}. '
            'Correct the annotation. (An image with an EXIF rotation is turned upright first.)'
        )
    objects = info['instances']
    if len(objects) > MAX_OBJECTS:
        raise InputError(f'{name} has {len(objects):,} objects; the limit is {MAX_OBJECTS:,}.')
    boxes = np.array([item['bbox'] for item in objects], np.float64).reshape(-1, 4)
    ignored = [item.get('ignore_flag') or item.get('is_group_of') for item in objects]
    return {
        'boxes': boxes * (size[::-1] * 2) if relative_boxes else boxes,
        'labels': np.array([item['bbox_label'] for item in objects], np.int64),
        'ignored': np.array(ignored, bool),
    }


@TRANSFORMS.register_module()
class KeepSource(BaseTransform):
    """Keeps the decoded image and its labels under ``source``, before the detector's own transforms.

    The objectness predictor so gets the same view of an image whichever detector it guards.

    Args:
        relative_boxes: The data set gives boxes as fractions of the image, as Open Images does.
    """

    def __init__(self, relative_boxes: bool = False) -> None:
        self.relative_boxes = relative_boxes

    def transform(self, results: dict) -> dict:
        image = results['img']
        results['source'] = {'image': image.copy()}
        if 'instances' in results:
            annotations = annotations_of(results, image.shape[:2], self.relative_boxes)
            results['source']['annotations'] = annotations
        return results
