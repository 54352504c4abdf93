"""The leaderboard's tables for the terminal, Markdown, CSV and HTML."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

from rich.box import SIMPLE
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mmpatchcert.report import pages, plots
from mmpatchcert.report.boards import SHOWN, Board, latency


def print_boards(boards: Sequence[Board]) -> None:
    for board in boards:
        columns = (Column(heading, no_wrap=' ' not in heading) for heading in board.headings)
        table = Table(
            *columns, title=Text(board.title), caption=Text(board.remark), box=SIMPLE, padding=0
        )
        for row in board.rows:
            table.add_row(
                *(Text(cell.text.split(' (')[0] if cell.interval else cell.text) for cell in row)
            )
        Console(width=max(Console().width, 110)).print(table)


def as_markdown(boards: Sequence[Board], preface: str = 'In percent, with 95% intervals.') -> bytes:
    def line(cells: Sequence[str]) -> str:
        escaped = (
            re.sub(r'[\\`*_\[\]<>|&~$]', r'\\\g<0>', ' '.join(cell.split())) for cell in cells
        )
        return f'| {" | ".join(escaped)} |'

    parts = ['# Leaderboard', preface]
    for board in boards:
        table = [board.headings, ['---'] * len(board.headings)]
        table += [[cell.text for cell in row] for row in board.rows]
        parts += filter(None, [f'## {board.title}', board.remark, '\n'.join(map(line, table))])
    return '\n\n'.join(parts).encode(errors='backslashreplace') + b'\n'


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if re.match(r'\s*[=+@]|\s*-.|[\t\r]', text) else text


def as_csv(boards: Sequence[Board]) -> bytes:
    """One table. Figures are fractions, and the ends of their intervals have columns of their own."""
    rows = []
    for board in boards:
        for cells in board.rows:
            row: dict[str, object] = {
                'Kind': 'measured' if board.runs else 'reported',
                'Table': board.title,
            }
            for heading, cell in zip(board.headings, cells):
                row[heading] = (
                    _inert(cell.text) if cell.value is None and cell.text != '-' else cell.value
                )
                row |= zip((f'{heading} low', f'{heading} high'), cell.interval or ())
            rows.append(row)
    writer = csv.DictWriter(text := io.StringIO(), list({key: 0 for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode('utf-8-sig', 'backslashreplace')


def _plot(board: Board) -> str | None:
    if len(board.runs) < 2:
        return None
    name = SHOWN[board.runs[0]['protocol']['task']][0]
    points = [
        (rank, latency(run), run)
        for rank, run in enumerate(board.runs, 1)
        if run['intervals'][name]
    ]
    return plots.against_latency(points, name) if points else None


def as_html(boards: Sequence[Board]) -> bytes:
    return pages.render('leaderboard.html', title='Leaderboard', boards=boards, plot=_plot)
