"""Which runs may be ranked together, and their tables."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmpatchcert.engine.console import COLUMNS, percent
from mmpatchcert.errors import InputError

Results = Mapping[str, Any]

# Runs are comparable when all of these agree.
PROTOCOL = {
    'images_hash': 'other images',
    'guarantee': 'another kind of guarantee',
    'patch': 'another patch size',
    'patch_count': 'another number of patches',
    'frame': 'another frame',
    'placement_sets': 'another meaning of far, close and over',
    'matching': 'other rules for matching boxes',
}
# For each task, the metrics shown. The first one ranks.
SHOWN = {
    'detection': (
        'certified_recall', 'certified_recall_far', 'certified_recall_close',
        'certified_recall_over', 'ap50_base', 'ap50', 'false_alert_rate',
    ),
    'classification': ('certified_accuracy', 'clean_accuracy', 'clean_accuracy_with_alerts'),
}  # fmt: skip


class Cell(NamedTuple):
    text: str
    value: float | None = None
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Board:
    """``runs`` are those behind the rows, best first. A board of published figures has none."""

    title: str
    remark: str
    headings: list[str]
    rows: list[list[Cell]]
    runs: Sequence[Results] = ()


def latency(results: Results) -> float:
    return sum(results['seconds_per_image'][part] for part in ('base', 'defense'))


def _figure(value: float | None, interval: Sequence[float] | None = None) -> Cell:
    span = f' ({"–".join(map(percent, interval))})' if interval else ''
    return Cell(percent(value) + span, value, interval)


def _title(results: Results) -> str:
    protocol, data = results['protocol'], results.get('dataset')
    count, size = protocol['patch_count'], '×'.join(map(str, protocol['patch']))
    return (
        f'{protocol["task"].capitalize()}, {protocol["guarantee"]}: {protocol["images"]} images'
        f'{f" of {data}" if data else ""}, '
        f'{f"{count} patches of {size}" if count > 1 else f"a {size} patch"} in {protocol["frame"]} pixels'
    )


def _board(named: Sequence[tuple[str, Results]], remark: str) -> Board:
    shown = SHOWN[named[0][1]['protocol']['task']]
    ranked = sorted(named, key=lambda run: -(run[1]['metrics'][shown[0]] or 0))
    rows = [
        [
            Cell(str(rank), rank), Cell(name), Cell(run['protocol']['defense']),
            *(_figure(run['metrics'][key], run['intervals'].get(key)) for key in shown),
            Cell(f'{latency(run):.2f}', latency(run)),
        ]
        for rank, (name, run) in enumerate(ranked, 1)
    ]  # fmt: skip
    headings = ['Rank', 'Run', 'Defense', *(COLUMNS[key] for key in shown), 'Seconds']
    runs = [run for _, run in ranked]
    return Board(_title(runs[0]), remark, headings, rows, runs)


def measured(named: Sequence[tuple[str, Results]]) -> list[Board]:
    """For each task, the largest group of comparable runs, then the others with why they stand apart."""
    for name, run in named:
        if run['protocol']['task'] not in SHOWN:
            raise InputError(f'{name} holds an attack, but the leaderboard ranks evaluations.')
    boards = []
    for task in SHOWN:
        groups = defaultdict(list)
        for name, run in named:
            if run['protocol']['task'] == task:
                groups[tuple(str(run['protocol'].get(key)) for key in PROTOCOL)].append((name, run))
        keys = sorted(groups, key=lambda key: -len(groups[key]))
        for key in keys:
            reasons = [why for why, a, b in zip(PROTOCOL.values(), key, keys[0]) if a != b]
            remark = f'Not ranked with the first table for {task}: {", ".join(reasons)}.'
            boards.append(_board(groups[key], remark if reasons else ''))
    return boards


def reported(task: str) -> Board:
    rows = json.loads(Path(__file__).with_name('published.json').read_bytes())[task]
    shown = [key for key in SHOWN[task] if any(key in row['percent'] for row in rows)]
    return Board(
        f'{task.capitalize()}: reported by others, not measured here',
        'These use other images, weights and criteria, so they are not ranked.',
        ['Method', 'Guarantee', 'Data', *(COLUMNS[key] for key in shown), 'Source'],
        [
            [
                *(Cell(row[key]) for key in ('method', 'guarantee', 'data')),
                *(_figure(row['percent'][k] / 100 if k in row['percent'] else None) for k in shown),
                Cell(row['source']),
            ]
            for row in rows
        ],
    )
