"""The evaluator for defended classifiers: equations 4 to 7 of the PatchCensor paper."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmpretrain.evaluation import Accuracy

from mmpatchcert.engine.intervals import Figures
from mmpatchcert.engine.metric import RecordMetric
from mmpatchcert.engine.records import Record
from mmpatchcert.errors import InputError
from mmpatchcert.registry import METRICS

SIZE_GROUPS = 5
TOP_SCORES = 5


def _figures(verdicts: np.ndarray) -> dict[str, Any]:
    """``verdicts`` has a row for each image: right, certified, and verified or NaN. A defense that
    recovers the label has no alert, and so no share of verified images."""
    right, certified, quiet = verdicts.T != 0
    figures, alerts = Figures(), ~np.isnan(verdicts[:, 2])
    figures.add('clean_accuracy', right, True)
    figures.add('certified_accuracy', certified, True)
    figures.add('verified_ratio', quiet, alerts)
    figures.add('accuracy_in_verified', right, alerts & quiet)
    figures.add('clean_accuracy_with_alerts', right & quiet, True)
    return figures.as_dict()


def _by_object_size(verdicts: np.ndarray, shares: np.ndarray) -> list[dict[str, Any]]:
    """The images that have a box, in groups of equal count from the smallest object up."""
    ranked = shares.argsort(kind='stable')[: (~np.isnan(shares)).sum()]
    return [
        {
            'name': f'{100 * shares[group[0]]:.0f} to {shares[group[-1]]:.0%}',
            **_figures(verdicts[group]),
        }
        for group in np.array_split(ranked, SIZE_GROUPS)
        if len(group)
    ]


def _check_label(label: int, classes: int | None, where: Any) -> None:
    if label < 0 or label >= (classes or math.inf):
        raise InputError(
            f"{where} has the label {label}, which does not fit the classifier's head of {classes} "
            'classes. Labels count from 0.'
        )


@METRICS.register_module()
class CertifiedAccuracy(RecordMetric):
    """Clean accuracy, certified accuracy, and the share and accuracy of verified images."""

    def protocol(self) -> dict[str, Any]:
        return {'task': 'classification'}

    def check(self, model: Any, infos: Iterable[dict[str, Any]]) -> None:
        for index, info in enumerate(infos):
            where = info.get('img_path') or f'Image {index}'
            if info.get('gt_label') is None or np.size(info['gt_label']) != 1:
                raise InputError(f'{where} needs exactly one label to be certified against.')
            _check_label(int(np.ravel(info['gt_label'])[0]), model.num_classes, where)
        named = len((self.dataset_meta or {}).get('classes') or ())
        if named and model.num_classes not in (named, None):
            raise InputError(
                f"The data set's {named} classes do not fit the classifier's head of "
                f'{model.num_classes}. If it holds only some of them, give their labels in a list.'
            )

    def certify(self, sample: dict[str, Any]) -> Record:
        label, prediction = int(sample['gt_label']), int(sample['pred_label'])
        scores, box = sample['base_score'].float().nan_to_num(0), sample.get('bbox')
        _check_label(label, len(scores), sample.get('img_path'))
        top = scores.topk(min(TOP_SCORES, len(scores)))
        verdicts = [
            {**verdict, 'certified': verdict['prediction'] == label and certify(label)}
            for verdict, certify in zip(sample['verdicts'], sample['evidence'])
        ]
        return {
            'label': label,
            'prediction': prediction,
            'classes': len(scores),
            'top_labels': top.indices.tolist(),
            'top_scores': top.values.tolist(),
            'verified': sample.get('verified'),
            'certified': verdicts[0]['certified'],
            'verdicts': verdicts,
            'object_share': None
            if box is None
            else float((box[2] - box[0]) * (box[3] - box[1]) / math.prod(sample['ori_shape'][:2])),
        }

    def summarise(self, records: Iterable[Record]) -> dict[str, Any]:
        rows, shares, labels = [], [], []
        for record in records:
            verdicts, label = record['verdicts'], record['label']
            rows.append(
                [[v['prediction'] == label, v['certified'], v.get('verified')] for v in verdicts]
            )
            labels.append(label)
            shares.append(record['object_share'])
        sizes = np.array(rows, float).swapaxes(0, 1)
        names = (self.dataset_meta or {}).get('classes')
        tables = {
            'class': [
                {'name': str(names[k] if names else k), **_figures(sizes[0][np.equal(labels, k)])}
                for k in sorted(set(labels))
            ],
            'object_size': _by_object_size(sizes[0], np.array(shares, float)),
            'patch': [
                {
                    'name': '{}x{}'.format(*verdict['patch']),
                    'value': verdict['patch'],
                    **_figures(table),
                }
                for verdict, table in zip(verdicts, sizes)
                if len(verdicts) > 1
            ],
        }
        by = {what: table for what, table in tables.items() if table}
        return {**_figures(sizes[0]), 'breakdowns': {}, 'by': by}

    def plain(self, sample: dict[str, Any]) -> dict[str, Any]:
        scores = sample['base_score']
        return {**sample, 'pred_score': scores, 'pred_label': scores.argmax()[None]}

    def replay(self, record: Record) -> dict[str, Any]:
        scores = torch.zeros(record['classes'])
        scores[record['top_labels']] = torch.tensor(record['top_scores'])
        return {'pred_score': scores, 'gt_label': torch.tensor([record['label']])}

    def adopt(self, metric: BaseMetric, dataset: Any, images: int) -> bool:
        return type(metric) is Accuracy and max(metric.topk) <= TOP_SCORES
