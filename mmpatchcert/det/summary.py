"""The figures of a detection run, from its records alone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmpatchcert.core.placements import PLACEMENT_SETS
from mmpatchcert.det.matching import HIT, NEITHER, average_precision
from mmpatchcert.engine.intervals import Figures
from mmpatchcert.engine.records import Record

RECALLS = {
    'certified_recall': 'anywhere',
    **{f'certified_recall_{name}': name for name in PLACEMENT_SETS},
    'max_certified_recall': 'unpatched',
}


class Run:
    """Records as columns: a row for each image, each object, and each detection that counts."""

    def __init__(self, records: Iterable[Record], style: str) -> None:
        self.style = style
        objects: defaultdict[str, list] = defaultdict(list)
        detections, limits = [], []
        for image, record in enumerate(records):
            self.score_thr = record['score_thr']
            limits.append(record['alert_above_score'])
            found = record['detections']
            columns = np.array([found['scores'], found['labels'], found['outcomes']])
            detections.append(np.vstack([columns, np.full(columns.shape[1], image)]))
            for item in record['objects']:
                objects['image'].append(image)
                for key in ('label', 'ignored', 'known_class', 'found_at'):
                    objects[key].append(item[key])
                for verdict in RECALLS.values():
                    objects[verdict].append(verdict in item['survives'])
                    objects[f'paper_{verdict}'].append(verdict in item['paper_criterion'])
        self.limits = np.nan_to_num(np.array(limits, float), nan=math.inf)
        self.detections = np.hstack(detections)
        self.objects: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(0, bool))
        self.objects.update({key: np.array(values) for key, values in objects.items()})
        self.image = self.objects['image'].astype(int)
        self.counted = ~self.objects['ignored']
        # The highest score threshold at which an object is found on an image without an alert.
        found_at = np.nan_to_num(self.objects['found_at'].astype(float), nan=-math.inf)
        self.kept_until = np.minimum(found_at, self.limits[self.image])

    def mean_ap(self, defended: bool) -> float | None:
        """An image that alerts at some threshold detects nothing there, so each of its boxes enters
        the curve only once the threshold is low enough to end the alert."""
        scores, labels, outcomes, images = self.detections
        entering = np.minimum(scores, self.limits[images.astype(int)]) if defended else scores
        values = []
        for label, objects in zip(
            *np.unique(self.objects['label'][self.counted], return_counts=True)
        ):
            rows = (labels == label) & (outcomes != NEITHER) & (entering >= 0)
            hits, held = outcomes[rows] == HIT, entering[rows] < scores[rows]
            values.append(average_precision(entering[rows], hits, objects, self.style, held))
        return float(np.mean(values)) if values else None

    def threshold_for(self, recall: float) -> float | None:
        """The highest score threshold at which the defended detector has this clean recall."""
        levels = np.sort(self.kept_until[self.counted])[::-1]
        needed = max(math.ceil(recall * len(levels) - 1e-9), 1)
        return float(levels[needed - 1]) if len(levels) and levels[needed - 1] >= 0 else None

    def at(self, score_thr: float) -> Figures:
        figures, found = Figures(), self.kept_until >= score_thr
        figures.add('clean_recall', found, self.counted, self.image)
        figures.add('false_alert_rate', score_thr > self.limits, True)
        for name, verdict in RECALLS.items():
            figures.add(name, found & self.objects[verdict], self.counted, self.image)
        known = self.objects['known_class']
        if (self.counted & ~known).any():
            for name, among in (('known', known), ('other', ~known)):
                certified = found & self.objects['anywhere']
                figures.add(
                    f'certified_recall_{name}_classes', certified, self.counted & among, self.image
                )
        among = self.counted | (self.style == 'voc')  # the paper counts difficult objects
        for name in PLACEMENT_SETS:
            met = found & self.objects[f'paper_{name}']
            figures.add(f'paper_criterion_for_comparison_{name}', met, among, self.image)
        return figures


def summarise(records: Iterable[Record], style: str, clean_recall: float) -> dict[str, Any]:
    run = Run(records, style)
    results = run.at(run.score_thr).as_dict()
    precision = {'ap50_base': run.mean_ap(defended=False), 'ap50': run.mean_ap(defended=True)}
    results['metrics'] = precision | results['metrics']

    threshold = run.threshold_for(clean_recall)
    section = run.at(threshold or 0.0).as_dict()
    if threshold is None:
        highest = section['metrics']['clean_recall'] or 0
        title = f'Clean recall {clean_recall:g} is out of reach (at most {highest:.3f})'
        section = {'metrics': dict.fromkeys(section['metrics']), 'counts': {}, 'intervals': {}}
    else:
        title = f'At clean recall {clean_recall:g} (score {threshold:.3g})'
    section = {'title': title, 'target': clean_recall, 'score_thr': threshold, **section}
    return {**results, 'breakdowns': {'at_clean_recall': section}}
