"""The results of a detection run, from its records alone."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from mmpatchcert.core.placements import PLACEMENT_SETS
from mmpatchcert.det.run import Run
from mmpatchcert.engine.intervals import Figures
from mmpatchcert.engine.records import Record

SIZE_EDGES = 0, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1  # shares of the image
CURVE_RECALLS = np.arange(1, 51) / 50


def _with_objectness(run: Run, score_thr: float) -> Figures:
    figures, found = run.at(score_thr), run.kept_until >= score_thr
    if (run.counted & ~run.known).any():
        certified = found & run.verdicts['survives']['anywhere']
        for name, among in (('known', run.known), ('other', ~run.known)):
            figures.add(
                f'certified_recall_{name}_classes', certified, run.counted & among, run.image
            )
    among = run.counted | (run.style == 'voc')  # the paper counts difficult objects
    for name in PLACEMENT_SETS:
        met = found & run.verdicts['paper_criterion'][name]
        figures.add(f'paper_criterion_for_comparison_{name}', met, among, run.image)
    return figures


def _at_clean_recall(run: Run, clean_recall: float) -> dict[str, Any]:
    threshold = run.threshold_for(clean_recall)
    section = _with_objectness(run, threshold or 0.0).as_dict()
    if threshold is None:
        highest = section['metrics']['clean_recall'] or 0
        title = f'Clean recall {clean_recall:g} is out of reach (at most {highest:.3f})'
        section = {'metrics': dict.fromkeys(section['metrics']), 'counts': {}, 'intervals': {}}
    else:
        title = f'At clean recall {clean_recall:g} (score {threshold:.3g})'
    return {'title': title, 'target': clean_recall, 'score_thr': threshold, **section}


def _curve(run: Run) -> list[dict[str, Any]]:
    """The figures as the score threshold falls."""
    thresholds = {level for level in map(run.threshold_for, CURVE_RECALLS) if level is not None}
    return [
        {'score_thr': level, 'precision': run.precision(level), **run.at(level).metrics}
        for level in sorted(thresholds, reverse=True)
    ]


def _tables(run: Run) -> dict[str, list[dict[str, Any]]]:
    def row(name: str, among: np.ndarray) -> dict[str, Any]:
        return {'name': name, **run.recalls(run.score_thr, among).as_dict()}

    sizes = np.digitize(run.share, SIZE_EDGES[1:-1])
    tables = {
        'class': [row(run.names[k], run.label == k) for k in np.unique(run.label[run.counted])],
        'object_size': [
            row(f'{100 * low:g} to {100 * high:g}%', sizes == number)
            for number, (low, high) in enumerate(pairwise(SIZE_EDGES))
        ],
    }
    for parameter, value, varied in run.swept():
        figures = varied.at(run.score_thr)
        figures.metrics['ap50'] = varied.mean_ap(defended=True)
        name = 'x'.join(map(str, value)) if parameter == 'patch' else f'{value:g}'
        tables.setdefault(parameter, []).append({'name': name, 'value': value, **figures.as_dict()})
    return tables


def summarise(records: Iterable[Record], style: str, clean_recall: float) -> dict[str, Any]:
    run = Run(records, style)
    if len(
        run.recovered
    ):  # which boxes are recovered depends on the score threshold, so it stays put
        figures, curve = run.at(run.score_thr), []
        figures.add('extra_box_rate', run.recovered > 0, True)
        half = run.recalls(run.score_thr, criterion='half_covered').as_dict()
        sections = {'half_covered': {'title': 'A box covers over half of the object', **half}}
    else:
        figures, curve = _with_objectness(run, run.score_thr), _curve(run)
        sections = {'at_clean_recall': _at_clean_recall(run, clean_recall)}
    precision = {'ap50_base': run.mean_ap(defended=False), 'ap50': run.mean_ap(defended=True)}
    figures.metrics = precision | figures.metrics
    return {**figures.as_dict(), 'breakdowns': sections, 'by': _tables(run), 'curve': curve}
