"""The evaluator that certifies each labelled object."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from mmdet.evaluation import VOCMetric
from mmengine.evaluator import BaseMetric

from mmpatchcert.core.detectorguard import Evidence
from mmpatchcert.det.classes import canonical
from mmpatchcert.det.coco_metric import CocoMetric
from mmpatchcert.det.matching import NEITHER, beyond_coco_limit, match
from mmpatchcert.det.summary import summarise
from mmpatchcert.engine.metric import RecordMetric
from mmpatchcert.engine.records import Record
from mmpatchcert.errors import InputError
from mmpatchcert.registry import METRICS

PAPER_RECALLS = {'voc': 0.8, 'coco': 0.6}


def _held(verdicts: dict[str, bool]) -> list[str]:
    return [name for name, holds in verdicts.items() if holds]


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


@METRICS.register_module()
class CertifiedRecall(RecordMetric):
    """AP50 without and with the defense, false alerts, and certified recall.

    Args:
        clean_recall: Also report at the score threshold that gives this clean recall. By default
            the paper's: 0.8 on VOC data, and 0.6 on any other.
    """

    def __init__(self, clean_recall: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if clean_recall is not None and not 0 < clean_recall <= 1:
            raise InputError(f'clean_recall must be above 0 and at most 1; got {clean_recall}.')
        self.clean_recall = clean_recall

    @property
    def style(self) -> str:
        return 'voc' if 'dataset_type' in (self.dataset_meta or {}) else 'coco'

    def protocol(self) -> dict[str, Any]:
        return {'task': 'detection', 'matching': self.style}

    def check(self, model: Any, infos: Iterable[dict[str, Any]]) -> None:
        if list(map(canonical, self.dataset_meta['classes'])) != list(
            map(canonical, model.classes)
        ):
            raise InputError(
                "The test data set's classes are not the detector's. State the detector's classes "
                'for both with --classes, or guard(_base_, classes=[...]).'
            )

    def certify(self, sample: dict[str, Any]) -> Record:
        if 'annotations' not in sample:
            raise InputError(f'{sample.get("img_path")} has no box annotations to certify against.')
        evidence: Evidence = sample['evidence']
        truth, plain = sample['annotations'], sample['base_instances']
        sound = plain['bboxes'].isfinite().all(1) & plain['scores'].isfinite()
        boxes, scores = (plain[key][sound].double().cpu() for key in ('bboxes', 'scores'))
        labels = plain['labels'][sound].cpu().numpy()
        outcomes, found_at = match(boxes.numpy(), scores.numpy(), labels, truth, self.style)
        if self.style == 'coco':
            outcomes[beyond_coco_limit(scores.numpy(), labels)] = NEITHER
        objects = []
        for box, label, ignored, score in zip(
            *(truth[k].tolist() for k in ('boxes', 'labels', 'ignored')), found_at
        ):
            verdicts = evidence.certify(box)
            objects.append({
                'box': box,
                'label': label,
                'class': self.dataset_meta['classes'][label],
                'known_class': label in sample['known_labels'],
                'ignored': ignored,
                'found_at': _number(score),
                'survives': _held(verdicts),
                'paper_criterion': _held(evidence.paper_criterion(box)),
            })  # fmt: skip
        returned = sample['pred_instances']
        return {
            'img_id': sample.get('img_id'),
            'size': [evidence.resize_y.source, evidence.resize_x.source],
            'score_thr': sample['score_thr'],
            'alert': sample['alert'],
            'alert_regions': returned['bboxes'][returned['flagged']].tolist(),
            'alert_above_score': _number(max(evidence.critical_score(boxes, scores), -1)),
            'alert_below_threshold': _number(
                evidence.critical_threshold(boxes[scores >= sample['score_thr']])
            ),
            'objects': objects,
            'detections': {
                'boxes': boxes.tolist(),
                'scores': scores.tolist(),
                'labels': labels.tolist(),
                'outcomes': outcomes.tolist(),
            },
        }

    def summarise(self, records: Iterable[Record]) -> dict[str, Any]:
        return summarise(records, self.style, self.clean_recall or PAPER_RECALLS[self.style])

    def plain(self, sample: dict[str, Any]) -> dict[str, Any]:
        return {**sample, 'pred_instances': sample['base_instances']}

    def replay(self, record: Record) -> dict[str, Any]:
        def instances(boxes: list, labels: list, **more: torch.Tensor) -> dict[str, torch.Tensor]:
            corners = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
            return {'bboxes': corners, 'labels': torch.tensor(labels, dtype=torch.long), **more}

        def labelled(ignored: bool) -> dict[str, torch.Tensor]:
            objects = [item for item in record['objects'] if item['ignored'] == ignored]
            return instances([item['box'] for item in objects], [item['label'] for item in objects])

        found = record['detections']
        scores = torch.tensor(found['scores'], dtype=torch.float32)
        return {
            'img_id': record['img_id'],
            'ori_shape': record['size'],
            'pred_instances': instances(found['boxes'], found['labels'], scores=scores),
            'gt_instances': labelled(False),
            'ignored_instances': labelled(True),
            'instances': [
                {'bbox': item['box'], 'bbox_label': item['label'], 'ignore_flag': item['ignored']}
                for item in record['objects']
            ],
        }

    def adopt(self, metric: BaseMetric, dataset: Any, images: int) -> bool:
        if type(metric) is not CocoMetric:
            return type(metric) is VOCMetric
        if metric._coco_api is not None:
            # Left alone, it would score the whole file, with categories in the file's order.
            metric.img_ids = [dataset.get_data_info(index)['img_id'] for index in range(images)]
            metric.cat_ids = getattr(dataset, 'cat_ids', None)
        return 'segm' not in metric.metrics
