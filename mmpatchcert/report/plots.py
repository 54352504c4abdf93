"""The papers' plots, as embedded SVG."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from mmpatchcert.engine.console import COLUMNS
from mmpatchcert.report.pages import data_url

Row = Mapping[str, Any]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES = {
    'precision': '#000000',
    'ap50': '#000000',
    'clean_accuracy': '#000000',
    'false_alert_rate': '#d55e00',
    'max_certified_recall': '#999999',
    'certified_recall_far': '#56b4e9',
    'certified_recall_close': '#0072b2',
    'certified_recall_over': '#009e73',
    'certified_accuracy': '#009e73',
}


def _axes(across: str, up: str) -> Any:
    axes = Figure(figsize=(5.4, 3.6), layout='constrained').subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[['top', 'right']].set_visible(False)
    return axes


def _url(axes: Any) -> str:
    axes.figure.legend(loc='outside upper center', ncols=3, frameon=False, fontsize='small')
    axes.figure.savefig(svg := io.BytesIO(), format='svg')
    return data_url(svg.getvalue(), 'svg+xml')


def _lines(across: str, places: Sequence[Any], points: Sequence[Row], marker: str) -> str:
    axes = _axes(across, '%')
    for name, colour in STYLES.items():
        if name in points[0]:
            values = 100 * np.array([point[name] for point in points], float)
            axes.plot(places, values, marker=marker, color=colour, label=COLUMNS[name])
    axes.set_ylim(-2, 102)
    return _url(axes)


def _sizes(rows: Sequence[Row]) -> str:
    """The paper's figure 4."""
    axes = _axes('Share of the image', 'Objects')
    robust, seen = (
        np.array([row['counts'][name] for row in rows])
        for name in ('certified_recall_close', 'max_certified_recall')
    )
    names = [row['name'].replace(' to ', '–') for row in rows]
    for label, counts, colour in (
        ('Missed without a patch', seen[:, 1], '#cccccc'),
        ('Vulnerable', seen[:, 0], '#e69f00'),
        ('Certified (close)', robust[:, 0], '#009e73'),
    ):
        axes.bar(names, counts, color=colour, label=label)
    axes.tick_params('x', labelsize='small')
    return _url(axes)


def of_results(results: Row) -> Iterator[tuple[str, str]]:
    """A caption and a picture for each plot that the results allow."""
    curve = results.get('curve', ())
    if len(curve) > 1:
        recalls = [100 * point['clean_recall'] for point in curve]
        yield 'As the score threshold falls', _lines('Clean recall, %', recalls, curve, '')
    for what, rows in results['by'].items():
        name = what.replace('_', ' ')
        if what == 'object_size' and 'max_certified_recall' in rows[0]['counts']:
            yield f'By {name}', _sizes(rows)
        elif what != 'class':
            points = [row['metrics'] for row in rows]
            yield f'By {name}', _lines(name, [row['name'] for row in rows], points, 'o')


def against_latency(points: Sequence[tuple[int, float, Row]], name: str) -> str:
    """``points`` hold a rank, seconds, and the figures with their intervals."""
    axes = _axes('Seconds per prediction', f'{COLUMNS[name]}, %')
    for rank, seconds, figures in points:
        value, (low, high) = (
            100 * figures['metrics'][name],
            100 * np.array(figures['intervals'][name]),
        )
        label = 'By rank, with 95% intervals' if rank == points[0][0] else None
        errors = [[value - low], [high - value]]
        axes.errorbar(seconds, value, errors, fmt='o', color='#0072b2', label=label)
        axes.annotate(str(rank), (seconds, value), (6, 0), textcoords='offset points', va='center')
    times = [seconds for _, seconds, _ in points]
    axes.set(xscale='log', xlim=(min(times) / 2.5, max(times) * 2.5), ylim=(0, None))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter('{x:g}')
    return _url(axes)
