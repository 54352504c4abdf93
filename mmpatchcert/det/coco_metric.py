"""MMDetection's COCO evaluator, for annotation files as labelling tools save them."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import mmdet.evaluation as toolbox

from mmpatchcert.det.datasets import read_coco
from mmpatchcert.registry import METRICS


@METRICS.register_module()
class CocoMetric(toolbox.CocoMetric):
    """pycocotools refuses a byte-order mark, and misses optional keys only once the run is over."""

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        if ann_file is None:
            super().__init__(**kwargs)
            return
        content = read_coco(ann_file)
        for number, item in enumerate(content['annotations'], 1):  # it takes the id 0 for no match
            box = [float(value) for value in item['bbox']]
            item.update(id=number, bbox=box, iscrowd=int(item.get('iscrowd') or 0))
            item['area'] = float(item.get('area') or box[2] * box[3])
        with tempfile.TemporaryDirectory() as folder:
            complete = Path(folder, 'annotations.json')
            complete.write_text(json.dumps(content))
            super().__init__(str(complete), **kwargs)
