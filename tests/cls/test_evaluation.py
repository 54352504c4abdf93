import shutil
import subprocess
import sys
from pathlib import Path

import mmpretrain
import numpy as np
import pytest

from mmpatchcert.cls.certified_accuracy import CertifiedAccuracy
from mmpatchcert.cls.transforms import RescaleAndPad, ResizeEdge
from tests import toys


def test_the_figures_follow_the_papers_equations():
    rows = [
        (1, True, 0.9),
        (1, True, 0.7),
        (1, False, 0.1),
        (0, True, 0.5),
        (0, False, 0.3),
        (1, True, None),
    ]
    records = [
        dict(label=1, prediction=prediction, object_share=share,
             verdicts=[dict(patch=patch, prediction=prediction, verified=flag,
                            certified=flag and prediction == 1)
                       for patch, flag in (([8, 8], verified), ([9, 20], False))])
        for prediction, verified, share in rows
    ]  # fmt: skip
    results = CertifiedAccuracy().summarise(records)
    assert results['counts'] == {
        'clean_accuracy': [4, 6],
        'certified_accuracy': [3, 6],
        'verified_ratio': [4, 6],
        'accuracy_in_verified': [3, 4],
        'clean_accuracy_with_alerts': [3, 6],
    }
    assert results['intervals']['certified_accuracy'] == pytest.approx([0.1181, 0.8819], abs=1e-4)
    assert results['by']['patch'][1]['metrics']['accuracy_in_verified'] is None
    sizes = [row['metrics']['certified_accuracy'] for row in results['by']['object_size']]
    assert sizes == [0, 0, 0, 1, 1]


@pytest.mark.parametrize('mode', ['drop', 'erase'])
def test_fine_tuning_with_masks_ends_in_certified_images(colours, tmp_path, mode):
    toys.run('train', colours, '--work-dir', tmp_path, '--guard-options', f'mode={mode}')
    results = toys.evaluate(
        colours,
        tmp_path,
        tmp_path / 'epoch_4.pth',
        '--patch',
        8,
        '4x20',
        '--guard-options',
        f'mode={mode}',
    )
    assert results['counts']['certified_accuracy'] == [6, 6]
    assert results['toolbox_metrics'] == {'accuracy/top1': 100}
    assert results['protocol']['mode'] == mode
    assert [row['name'] for row in results['by']['patch']] == ['8x8', '4x20']
    assert [row['name'] for row in results['by']['class']] == ['blue', 'red']


def test_guard_on_the_command_line_equals_the_config_and_the_toolboxs_tool(colours, tmp_path):
    weights = colours.with_name('vit.pth')
    inherited = toys.evaluate(colours, tmp_path / 'a')
    flagged = toys.evaluate(
        colours.with_name('plain.py'), tmp_path / 'b', weights, '--guard', '--patch', 8
    )
    script = Path(mmpretrain.__file__).with_name('.mim') / 'tools/test.py'
    subprocess.run(
        [sys.executable, script, colours, weights, '--work-dir', tmp_path / 'c'],
        check=True,
        cwd=toys.ROOT,
    )
    assert inherited['metrics'] == flagged['metrics'] == toys.results_in(tmp_path / 'c')['metrics']
    scores = [
        [r['top_scores'] for r in toys.lines_of(tmp_path / name / 'records.jsonl')]
        for name in 'abc'
    ]
    assert scores[0] == scores[1] == scores[2]


def test_a_list_as_editors_save_it_with_boxes(colours, tmp_path):
    (tmp_path / 'test').mkdir()
    shutil.copy(colours.parent / 'test/red/0.png', tmp_path / 'test/été 1.PNG')
    (tmp_path / 'list.txt').write_bytes(
        '\ufeffété 1.PNG 1 0 0 20 10.0\r\n\r\nété 1.PNG\t0 \r\n'.encode()
    )
    toys.evaluate(colours, tmp_path, '--data-root', tmp_path, '--ann-file', 'list.txt')
    records = toys.lines_of(tmp_path / 'records.jsonl')
    assert [(record['label'], record['object_share']) for record in records] == [
        (1, 0.125),
        (0, None),
    ]


@pytest.mark.parametrize(
    ('line', 'message'),
    [('red/0.png 2', 'red/0.png has the label 2.*head of 2'), ('red/0.png -1', 'label -1'),
     ('red/0.png', 'not FILE LABEL'), ('red/9.png 0', 'red/9.png')],
)  # fmt: skip
def test_a_bad_line_stops_the_run(colours, tmp_path, line, message):
    (tmp_path / 'list.txt').write_text(f'red/1.png 1\n{line}\n')
    with pytest.raises(SystemExit, match=message):
        toys.evaluate(colours, tmp_path, '--ann-file', tmp_path / 'list.txt')


@pytest.mark.parametrize(
    ('name', 'message'),
    [
        ('green/a.png', 'does not fit'),
        ('a.png', 'no class folder'),
        ('red/a.heic', 'a.heic'),
    ],
)
def test_no_file_in_the_class_folders_is_skipped(colours, tmp_path, name, message):
    path = shutil.copytree(colours.parent / 'test', tmp_path / 'test') / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b'?')
    with pytest.raises(SystemExit, match=message):
        toys.evaluate(colours, tmp_path / 'out', '--data-root', tmp_path)


def test_rescale_and_pad_shrinks_the_picture_and_its_box():
    results = RescaleAndPad(20 / 32)(
        {'img': np.full((32, 32, 3), 9, np.uint8), 'bbox': [0, 0, 32, 16]}
    )
    assert results['bbox'] == [6, 6, 26, 16] and results['img'].shape == (32, 32, 3)
    assert (results['img'][6:26, 6:26] == 9).all() and results['img'].sum() == 9 * 20 * 20 * 3


@pytest.mark.parametrize(('side', 'resized'), [(100, 248), (224, 224), (227, 227), (500, 248)])
def test_only_a_prepared_image_skips_the_resize(side, resized):
    results = ResizeEdge(scale=248, keep_from=224)({'img': np.zeros((side, 2 * side, 3), np.uint8)})
    assert results['img'].shape[0] == resized


def test_linked_folders_are_followed(colours, tmp_path):
    shutil.copytree(colours.parent / 'test', tmp_path / 'test')
    (tmp_path / 'test/red/more').symlink_to(colours.parent / 'train/red')
    assert (
        toys.evaluate(colours, tmp_path / 'out', '--data-root', tmp_path)['protocol']['images']
        == 6 + 8
    )
