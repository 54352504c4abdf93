"""What a run prints: a progress line, notices, and the table of results."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from rich.console import Console
from rich.table import Table
from rich.text import Text

Item = TypeVar('Item')

LABELS = {
    'ap50_base': 'AP50 without the defense',
    'ap50': 'AP50 with the defense',
    'clean_recall': 'Clean recall',
    'false_alert_rate': 'False alert rate',
    'certified_recall': 'Certified recall, patch anywhere',
    'certified_recall_far': '  far',
    'certified_recall_close': '  close',
    'certified_recall_over': '  over',
    'max_certified_recall': 'Max-CR (no patch)',
    'certified_recall_known_classes': 'Certified recall, classes the head knows',
    'certified_recall_other_classes': 'Certified recall, classes it lacks',
    'clean_accuracy': 'Clean accuracy',
    'certified_accuracy': 'Certified accuracy',
    'verified_ratio': 'Verified',
    'accuracy_in_verified': 'Accuracy among verified',
    'clean_accuracy_with_alerts': 'Clean accuracy, alerts as errors',
}


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """One line that is redrawn on a terminal, and a new one every half minute in a log."""
    live = sys.stderr.isatty()
    start = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if done in (1, total) or now - shown > (0.2 if live else 30):
            each, shown = (now - start) / done, now
            eta = timedelta(seconds=round(each * max(total - done, 0)))
            line = f'{what}: {done}/{total}, {each:.2f} s each, ETA {eta}'
            end = '\x1b[K\r' if live and done != total else '\n'
            print(line, end=end, file=sys.stderr, flush=True)


def _percent(value: float | None) -> str:
    return '-' if value is None else f'{100 * value:.1f}'


def _add_rows(table: Table, figures: Mapping[str, Any]) -> None:
    for name, value in figures['metrics'].items():
        if name in LABELS:
            interval, count = figures['intervals'].get(name), figures['counts'].get(name)
            table.add_row(
                LABELS[name],
                _percent(value),
                ' to '.join(map(_percent, interval or ())),
                '/'.join(map(str, count or ())),
            )


def print_results(results: Mapping[str, Any]) -> None:
    protocol = results['protocol']
    title = '{defense} on {base}: {images} images, {0}x{1} patch in {frame} pixels'
    table = Table(title=Text(title.format(*protocol['patch'], **protocol)))
    table.add_column('Metric')
    for heading in ('%', '95% interval', 'Count'):
        table.add_column(heading, justify='right')
    _add_rows(table, results)
    for section in results['breakdowns'].values():
        table.add_section()
        table.add_row(Text(section['title'], style='bold'))
        _add_rows(table, section)
    if results['toolbox_metrics']:
        table.add_section()
        table.add_row(Text("The toolbox's metrics, without the defense", style='bold'))
        for name, value in results['toolbox_metrics'].items():
            table.add_row(Text(name), '-' if value is None else f'{value:.4g}')
    seconds = ', '.join(f'{name} {s:.3f}' for name, s in results['seconds_per_image'].items())
    table.caption = f'Seconds per image: {seconds}'
    console = Console()
    console.print(table)
    for note in protocol['notes']:
        console.print(Text(f'Note: {note}'))
