"""``report.html``: one evaluation, for a reader who was not there."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook

from mmpatchcert.core.placements import DEFINITIONS
from mmpatchcert.engine.console import headline
from mmpatchcert.engine.records import RecordStore, read_results, write_atomically
from mmpatchcert.registry import HOOKS
from mmpatchcert.report import pages, plots
from mmpatchcert.report.galleries import galleries


def write_report(folder: Path) -> None:
    results = read_results(folder)
    protocol = results['protocol']
    page = pages.render(
        'report.html',
        title=headline(protocol),
        results=results,
        protocol=protocol,
        sets=DEFINITIONS.get(protocol.get('placement_sets')),
        plots=plots.of_results(results),
        galleries=galleries(RecordStore(folder)),
    )
    write_atomically(folder / 'report.html', [page])


@HOOKS.register_module()
class ReportHook(Hook):
    @master_only
    def after_test(self, runner: Any) -> None:
        write_report(Path(runner.work_dir))
        print(f'Wrote results.json, records.jsonl and report.html in {runner.work_dir}')
