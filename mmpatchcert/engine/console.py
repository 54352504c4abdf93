"""What a run prints: a progress line, notices, and the table of results."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Item = TypeVar('Item')

LABELS = {
    'ap50_base': 'AP50 without the defense',
    'ap50': 'AP50 with the defense',
    'clean_recall': 'Clean recall',
    'false_alert_rate': 'False alert rate',
    'extra_box_rate': 'Clean images that gain a box',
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
    'attack_success_base': 'Attack success without the defense',
    'attack_success_defended': 'Attack success with the defense',
    'robust_base': 'Withstood without the defense',
    'robust_defended': 'Withstood or alerted with it',
    'certified': 'Certified',
    'certified_broken': 'Certificates broken',
}
# Short names, for tables with a row for each class, size, setting or run.
COLUMNS = {
    'ap50_base': 'Plain AP50',
    'ap50': 'AP50',
    'precision': 'Precision',
    'false_alert_rate': 'False alerts',
    'clean_recall': 'Recall',
    'certified_recall': 'Anywhere',
    'certified_recall_far': 'Far',
    'certified_recall_close': 'Close',
    'certified_recall_over': 'Over',
    'max_certified_recall': 'Max-CR',
    'clean_accuracy': 'Clean',
    'clean_accuracy_with_alerts': 'Clean, alerts as errors',
    'certified_accuracy': 'Certified',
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


def percent(value: float | None) -> str:
    return '-' if value is None else f'{100 * value:.1f}'


def _add_rows(table: Table, figures: Mapping[str, Any]) -> None:
    for name in LABELS:
        if name in figures['metrics']:
            interval, count = figures['intervals'].get(name), figures['counts'].get(name)
            table.add_row(
                LABELS[name],
                percent(figures['metrics'][name]),
                ' to '.join(map(percent, interval or ())),
                '/'.join(map(str, count or ())),
            )


def headline(protocol: Mapping[str, Any]) -> str:
    count, (height, width) = protocol['patch_count'], protocol['patch']
    patches = f'{count} patches of {height}x{width}' if count > 1 else f'{height}x{width} patch'
    text = '{defense} ({guarantee}) on {base}: {images} images, {0} in {frame} pixels'
    return text.format(patches, **protocol)


def _by(what: str, rows: Sequence[Mapping[str, Any]]) -> Table:
    shown = [name for name in COLUMNS if name in rows[0]['metrics'] and name != 'certified_recall']
    table = Table(what.replace('_', ' '), *(Column(COLUMNS[n], justify='right') for n in shown))
    for row in rows:
        table.add_row(Text(row['name']), *(percent(row['metrics'][name]) for name in shown))
    return table


def print_results(results: Mapping[str, Any]) -> None:
    protocol = results['protocol']
    table = Table(title=Text(headline(protocol)))
    table.add_column('Metric')
    for heading in ('%', '95% interval', 'Count'):
        table.add_column(heading, justify='right')
    _add_rows(table, results)
    for section in results.get('breakdowns', {}).values():
        table.add_section()
        table.add_row(Text(section['title'], style='bold'))
        _add_rows(table, section)
    if results.get('toolbox_metrics'):
        table.add_section()
        table.add_row(Text("The toolbox's metrics, without the defense", style='bold'))
        for name, value in results['toolbox_metrics'].items():
            table.add_row(Text(name), '-' if value is None else f'{value:.4g}')
    seconds = ', '.join(f'{name} {s:.3f}' for name, s in results['seconds_per_image'].items())
    table.caption = f'Seconds per image: {seconds}'
    console = Console()
    for what, rows in results.get('by', {}).items():
        if what not in ('class', 'object_size'):  # those are long, and in the report
            console.print(_by(what, rows))
    console.print(table)
    for note in protocol['notes']:
        console.print(Text(f'Note: {note}'))
