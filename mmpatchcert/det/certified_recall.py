"""The evaluator that certifies each labelled object."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from mmdet.evaluation import VOCMetric
from mmengine.evaluator import BaseMetric

from mmpatchcert.core.detectorguard import Evidence
from mmpatchcert.core.objectseeker import MaskedBoxes
from mmpatchcert.core.placements import DEFINITIONS
from mmpatchcert.det.classes import canonical
from mmpatchcert.det.coco_metric import CocoMetric
from mmpatchcert.det.matching import NEITHER, beyond_coco_limit, match
from mmpatchcert.det.run import candidates
from mmpatchcert.det.summary import summarise
from mmpatchcert.det.wrapper import finite
from mmpatchcert.engine.metric import RecordMetric
from mmpatchcert.engine.records import Record
from mmpatchcert.errors import InputError
from mmpatchcert.registry import METRICS
from mmpatchcert.shims.voc_pool import score_in_threads

PAPER_RECALLS = {'voc': 0.8, 'coco': 0.6}

score_in_threads()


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
        placement_sets: What far, close and over mean; a key of ``core.placements.DEFINITIONS``.
    """

    def __init__(
        self, clean_recall: float | None = None, placement_sets: str = 'overlap', **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if clean_recall is not None and not 0 < clean_recall <= 1:
            raise InputError(f'clean_recall must be above 0 and at most 1; got {clean_recall}.')
        if placement_sets not in DEFINITIONS:
            raise InputError(
                f'placement_sets is one of {", ".join(DEFINITIONS)}; got {placement_sets!r}.'
            )
        self.clean_recall, self.sets = clean_recall, placement_sets

    @property
    def style(self) -> str:
        return 'voc' if 'dataset_type' in (self.dataset_meta or {}) else 'coco'

    def protocol(self) -> dict[str, Any]:
        return {'task': 'detection', 'matching': self.style, 'placement_sets': self.sets}

    def check(self, model: Any, infos: Iterable[dict[str, Any]]) -> None:
        if list(map(canonical, self.dataset_meta['classes'])) != list(
            map(canonical, model.classes)
        ):
            raise InputError(
                "The test data set's classes are not the detector's. State the detector's classes "
                'for both with --classes, or guard(_base_, classes=[...]).'
            )

    def _matched(self, found: Any, truth: Any) -> tuple[Record, list[float | None]]:
        """The finite detections with their outcomes, and the score at which each object is found."""
        sound = finite(found)
        boxes, scores = (found[key][sound].double().cpu().numpy() for key in ('bboxes', 'scores'))
        labels = found['labels'][sound].cpu().numpy()
        outcomes, found_at = match(boxes, scores, labels, truth, self.style)
        if self.style == 'coco':
            outcomes[beyond_coco_limit(scores, labels)] = NEITHER
        columns = {'boxes': boxes, 'scores': scores, 'labels': labels, 'outcomes': outcomes}
        return {key: value.tolist() for key, value in columns.items()}, list(map(_number, found_at))

    def _alerting(self, sample: dict[str, Any], record: Record) -> None:
        evidence: Evidence = sample['evidence']
        found, returned = candidates(record), sample['pred_instances']
        boxes, scores = (
            torch.tensor(found[key], dtype=torch.float64) for key in ('boxes', 'scores')
        )
        boxes = boxes.view(-1, 4)

        def limit(evidence: Evidence) -> float | None:
            return _number(max(evidence.critical_score(boxes, scores), -1))

        for item in record['objects']:
            item['known_class'] = item['label'] in sample['known_labels']
            item['paper_criterion'] = _held(evidence.paper_criterion(item['box'], self.sets))
        record['alert'], record['alert_above_score'] = sample['alert'], limit(evidence)
        record['alert_regions'] = returned['bboxes'][returned['flagged']].tolist()
        critical = evidence.critical_threshold(boxes[scores >= sample['score_thr']])
        record['alert_below_threshold'] = _number(critical)
        for parameter, value, rule, threat in sample['variants']:
            varied = evidence.under(rule, threat)
            record.setdefault('sweep', []).append({
                'parameter': parameter,
                'value': value,
                'alert_above_score': limit(varied),
                'survives': [_held(varied.certify(o['box'], self.sets)) for o in record['objects']],
            })  # fmt: skip

    def _recovering(self, sample: dict[str, Any], record: Record) -> None:
        evidence: MaskedBoxes = sample['evidence']
        for item in record['objects']:
            item['half_covered'] = _held(evidence.certify(item['box'], self.sets, cover=0.5))
        returned = sample['pred_instances']
        record['recovered'] = returned['bboxes'][returned['recovered']].tolist()

    def certify(self, sample: dict[str, Any]) -> Record:
        if 'annotations' not in sample:
            raise InputError(f'{sample.get("img_path")} has no box annotations to certify against.')
        evidence, truth = sample['evidence'], sample['annotations']
        record = {
            'img_id': sample.get('img_id'),
            'size': list(evidence.size),
            'score_thr': sample['score_thr'],
        }
        record['detections'], found_at = self._matched(sample['base_instances'], truth)
        alerting = isinstance(evidence, Evidence)
        if 'candidates' in sample or not alerting:
            defended = sample['candidates']() if alerting else sample['pred_instances']
            record['defended_detections'], found_at = self._matched(defended, truth)
        labelled = zip(*(truth[key].tolist() for key in ('boxes', 'labels', 'ignored')), found_at)
        record['objects'] = [
            {
                'box': box,
                'label': label,
                'class': self.dataset_meta['classes'][label],
                'ignored': ignored,
                'found_at': score,
                'survives': _held(evidence.certify(box, self.sets)),
            }
            for box, label, ignored, score in labelled
        ]
        for item in record['objects']:
            if item['survives'] and 'anywhere' not in item['survives']:
                item['weak_spots'] = evidence.weak_spots(item['box'])
        (self._alerting if alerting else self._recovering)(sample, record)
        return record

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
