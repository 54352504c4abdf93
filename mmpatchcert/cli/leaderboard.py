"""Merge the results of several evaluations into ranked tables."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('runs', nargs='+', type=Path, metavar='WORK_DIR', help='or a copy of its results.json')
    add('--work-dir', type=Path, default=Path('work_dirs/leaderboard'), help='where to write')


def run(args: argparse.Namespace) -> None:
    from mmpatchcert.engine.records import read_results, set_aside, write_atomically
    from mmpatchcert.report import boards, leaderboard

    paths = {
        path.resolve(): path
        for path in (p.parent if p.name == 'results.json' else p for p in args.runs)
    }
    short = [path.name if path.is_dir() else path.stem for path in paths]
    named = [
        (name if short.count(name) == 1 else str(given), read_results(given))
        for name, given in zip(short, paths.values())
    ]
    measured = boards.measured(named)
    tasks = dict.fromkeys(board.runs[0]['protocol']['task'] for board in measured)
    every = [*measured, *map(boards.reported, tasks)]
    formats = {
        'md': leaderboard.as_markdown,
        'csv': leaderboard.as_csv,
        'html': leaderboard.as_html,
    }
    files = {
        args.work_dir / f'leaderboard.{suffix}': make(every) for suffix, make in formats.items()
    }
    set_aside(files)
    for path, content in files.items():
        write_atomically(path, [content])
    leaderboard.print_boards(measured)
    print(
        f'Wrote leaderboard.md, .csv and .html, with the published figures too, in {args.work_dir}'
    )
