"""The records of a detection run as columns, and its figures at any score threshold."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
_CRITERIA = 'survives', 'paper_criterion', 'half_covered'


def candidates(record: Record) -> Record:
    """What the defended detector returns: as its score threshold falls, or if it recovers boxes,
    at the one threshold that it ran with."""
    return record.get('defended_detections') or record['detections']


def threshold_for(levels: Any, recall: float) -> float | None:
    """The highest score threshold that keeps this share of the objects, each being found up to its level."""
    levels = np.sort(levels)[::-1]
    needed = max(math.ceil(recall * len(levels) - 1e-9), 1)
    return float(levels[needed - 1]) if len(levels) and levels[needed - 1] >= 0 else None


def _table(held: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    return {name: np.array([name in names for names in held], bool) for name in RECALLS.values()}


def _rows(found: Record, image: int) -> np.ndarray:
    return np.array(
        [found['scores'], found['labels'], found['outcomes'], [image] * len(found['scores'])]
    )


class Run:
    """A row for each image, each object, and each detection.

    Attributes:
        limits: For each image, the score threshold above which it alerts.
        verdicts: By criterion and set of placements, whether each object holds.
        recovered: For each image, how many boxes a recovering defense added; empty for any other.
    """

    def __init__(self, records: Iterable[Record], style: str) -> None:
        self.style = style
        columns: defaultdict[str, list] = defaultdict(list)
        self._sweep: defaultdict[int, dict[str, Any]] = defaultdict(lambda: defaultdict(list))
        for image, record in enumerate(records):
            self.score_thr = record['score_thr']
            columns['limits'].append(record.get('alert_above_score'))
            columns['recovered'] += [len(record['recovered'])] if 'recovered' in record else []
            columns['base'].append(_rows(record['detections'], image))
            columns['defended'].append(_rows(candidates(record), image))
            for item in record['objects']:
                x1, y1, x2, y2 = item['box']
                share = (x2 - x1) * (y2 - y1) / math.prod(record['size'])
                for key, value in {
                    'known_class': True,
                    **item,
                    'image': image,
                    'share': share,
                }.items():
                    columns[key].append(value)
            for number, point in enumerate(record.get('sweep', ())):
                swept = self._sweep[number]
                swept.update(parameter=point['parameter'], value=point['value'])
                swept['limits'].append(point['alert_above_score'])
                swept['survives'] += point['survives']
        self.base, self.defended = np.hstack(columns['base']), np.hstack(columns['defended'])
        self.recovered, self.share = np.array(columns['recovered']), np.array(columns['share'])
        if len(self.recovered):
            self.score_thr = 0.0  # every recorded box was returned, a recovered one at any score
        self.image, self.label = (np.array(columns[key], int) for key in ('image', 'label'))
        self.names = dict(zip(columns['label'], columns['class']))
        self.counted = ~np.array(columns['ignored'], bool)
        self.known = np.array(columns['known_class'], bool)
        self._found_at = np.nan_to_num(np.array(columns['found_at'], float), nan=-math.inf)
        self.verdicts = {key: _table(columns[key]) for key in _CRITERIA}
        self._set_limits(columns['limits'])

    def _set_limits(self, limits: Sequence[float | None]) -> None:
        self.limits = np.nan_to_num(np.array(limits, float), nan=math.inf)
        # The highest score threshold at which an object is found on an image without an alert.
        self.kept_until = np.minimum(self._found_at, self.limits[self.image])

    def swept(self) -> Iterator[tuple[str, Any, Run]]:
        """Each parameter and value of the sweep, with the run as it would have been."""
        for point in self._sweep.values():
            run = copy.copy(self)
            run.verdicts = {'survives': _table(point['survives'])}
            run._set_limits(point['limits'])
            yield point['parameter'], point['value'], run

    def mean_ap(self, defended: bool) -> float | None:
        """An image that alerts at some threshold detects nothing there, so each of its boxes enters
        the curve only once the threshold is low enough to end the alert."""
        scores, labels, outcomes, images = self.defended if defended else self.base
        entering = np.minimum(scores, self.limits[images.astype(int)]) if defended else scores
        values = []
        for label, objects in zip(*np.unique(self.label[self.counted], return_counts=True)):
            rows = (labels == label) & (outcomes != NEITHER) & (entering >= 0)
            hits, held = outcomes[rows] == HIT, entering[rows] < scores[rows]
            values.append(average_precision(entering[rows], hits, int(objects), self.style, held))
        return float(np.mean(values)) if values else None

    def precision(self, score_thr: float) -> float | None:
        """Of the boxes that the defended detector returns, among the classes that have objects."""
        scores, labels, outcomes, images = self.defended
        returned = np.minimum(scores, self.limits[images.astype(int)]) >= score_thr
        judged = outcomes[returned & (outcomes != NEITHER) & np.isin(labels, self.label)]
        return float((judged == HIT).mean()) if len(judged) else None

    def threshold_for(self, recall: float) -> float | None:
        """The highest score threshold at which the defended detector has this clean recall."""
        return threshold_for(self.kept_until[self.counted], recall)

    def recalls(self, score_thr: float, among: Any = True, criterion: str = 'survives') -> Figures:
        """Clean and certified recall of the objects in the mask ``among``."""
        figures, found = Figures(), self.kept_until >= score_thr
        figures.add('clean_recall', found, self.counted & among, self.image)
        for name, verdict in RECALLS.items():
            held = found & self.verdicts[criterion][verdict]
            figures.add(name, held, self.counted & among, self.image)
        return figures

    def at(self, score_thr: float) -> Figures:
        """Those of all objects, with the false alerts."""
        figures = self.recalls(score_thr)
        figures.add('false_alert_rate', score_thr > self.limits, True)
        return figures
