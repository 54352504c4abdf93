import csv
import json
import re
import shutil

import pytest

from tests import toys

HOSTILE = '<script>alert(1)<', '=1+1'


@pytest.fixture(scope='module')
def run(trained, shapes, tmp_path_factory):
    """An evaluation with false alerts and failed objects, and a hostile class and file name."""
    folder = tmp_path_factory.mktemp('report')
    data = shutil.copytree(shapes, folder / 'data')
    for path in list(data.glob('*/4?.*')):
        path.rename(path.with_name(f'<script>{path.name}'))
    (data / 'ImageSets/Main/test.txt').write_text('\n'.join(f'<script>{n}' for n in range(40, 47)))
    for path in data.glob('Annotations/*.xml'):
        path.write_text(path.read_text().replace('blue', '&lt;script&gt;alert(1)&lt;'))
    options = '--data-root', data, '--classes', 'red', HOSTILE[0], '--patch', 130, 32
    toys.evaluate(trained, folder / 'run', *options)
    toys.evaluate(
        trained, folder / 'alerts', '--data-root', data, '--ignore-classes', '*', '--patch', 130
    )
    return folder


def test_the_report_is_self_contained_and_keeps_names_as_text(run):
    page, alerts = ((run / name / 'report.html').read_text() for name in ('run', 'alerts'))
    for text in (
        '130×130 input pixels',
        'either an alert is raised',
        'By class',
        'By patch',
        'defeat an object',
    ):
        assert text in page
    assert '&lt;script&gt;alert(1)&lt;' in page and '<h2>False alerts' in alerts
    assert '&lt;script&gt;4' in page and '&lt;script&gt;4' in alerts
    for html in (page, alerts):
        assert '<script' not in html and str(run) not in html and 'data:image/jpeg' in html
        assert all(link.startswith('data:') for link in re.findall(r'(?:src|href)="([^"]*)', html))


def variant(run, folder, name, recall, **protocol):
    results = toys.results_in(run / 'run')
    results['metrics']['certified_recall'] = recall
    results['intervals']['certified_recall'] = [recall - 0.1, recall + 0.1]
    results['protocol'].update(protocol)
    (folder / name).mkdir()
    (folder / name / 'results.json').write_text(json.dumps(results))
    return folder / name


def test_the_leaderboard_ranks_only_comparable_runs_and_keeps_names_as_text(run, tmp_path):
    runs = [
        variant(run, tmp_path, HOSTILE[0], 0.2),
        variant(run, tmp_path, HOSTILE[1], 0.5),
        variant(run, tmp_path, 'other|patch', 0.9, patch=[8, 8]),
        variant(run, tmp_path, 'other images', 0.8, images_hash='0', guarantee='recovery'),
    ]
    toys.run('leaderboard', *runs, runs[0] / 'results.json', '--work-dir', tmp_path)
    with (tmp_path / 'leaderboard.csv').open(encoding='utf-8-sig', newline='') as file:
        rows = list(csv.DictReader(file))
    assert [(row['Rank'], row['Run'], row['Anywhere']) for row in rows[:4]] == [
        ('1', "'=1+1", '0.5'),
        ('2', HOSTILE[0], '0.2'),
        ('1', 'other|patch', '0.9'),
        ('1', 'other images', '0.8'),
    ]
    assert (
        all(row['Kind'] == 'reported' and row['Source'] and not row['Rank'] for row in rows[4:])
        and rows[4:]
    )
    page, markdown = ((tmp_path / f'leaderboard.{kind}').read_text() for kind in ('html', 'md'))
    assert page.count('<script>') == 1 and '&lt;script&gt;alert(1)&lt;' in page
    assert 'another patch size' in page and 'other images, another kind of guarantee' in page
    assert r'\<script\>' in markdown and r'other\|patch' in markdown


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(SystemExit, match='Has that evaluation finished'):
        toys.run('leaderboard', tmp_path)
    (tmp_path / 'results.json').write_text('[]')
    with pytest.raises(SystemExit, match='does not hold the results'):
        toys.run('leaderboard', tmp_path)
