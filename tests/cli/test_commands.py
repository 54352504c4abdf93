import json
import subprocess
import sys

import cv2
import pytest
from mmengine.config import Config

from mmpatchcert.cli import doctor
from tests import toys
from tests.det.test_detectorguard import BOX, IMAGE

HEALTHY = {
    'mmcv-lite': '2.1.0',
    'mmdet': '3.3.0',
    'mmpretrain': '1.2.0',
    'mmengine': '0.10.7',
    'setuptools': '79.0',
}


def python(code):
    return subprocess.run(
        [sys.executable, '-c', code], capture_output=True, text=True, cwd=toys.ROOT
    )


def test_the_demo_certifies_and_then_alerts(tmp_path, capsys):
    toys.run('demo', '--work-dir', tmp_path)
    results = json.loads((tmp_path / 'results.json').read_text())
    assert not any(result['alert'] for result in results['detections'])
    certified = {
        box['class'] for r in results['detections'] for box in r['boxes'] if box['region_certified']
    }
    assert certified >= {'cat', 'motorcycle'} and results['simulated_hiding'][0]['alert']
    assert 'espresso' in results['classifications'][1]['class']
    assert 'simulated' in capsys.readouterr().out and len(list(tmp_path.glob('*.jpg'))) == 6


def test_predict_takes_folders_and_video_and_overwrites_nothing(trained, tmp_path):
    config = Config.fromfile(trained)
    config.model.detector = dict(type='mmengine.Scripted', boxes=[BOX], scores=[0.9])
    config.dump(tmp_path / 'config.py')
    for name in ('a/same.png', 'b/same.png'):
        (tmp_path / name).parent.mkdir()
        cv2.imwrite(str(tmp_path / name), IMAGE)
    video = cv2.VideoWriter(
        str(tmp_path / 'clip.avi'), cv2.VideoWriter.fourcc(*'MJPG'), 5, (208, 120)
    )
    for frame in (IMAGE, IMAGE[:, ::-1].copy()):
        video.write(frame)
    video.release()
    for _ in range(2):
        toys.run(
            'predict',
            tmp_path / 'config.py',
            tmp_path,
            '--work-dir',
            tmp_path / 'out',
        )
    lines = toys.lines_of(tmp_path / 'out/predictions.jsonl')
    seen = [(line['frame'], line['alert'], line['boxes'][-1]['region_certified']) for line in lines]
    assert seen == [(None, False, True), (None, False, True), (0, False, True), (1, True, False)]
    overlays = tmp_path / 'out/overlays'
    assert cv2.imread(str(overlays / 'b/same.png.jpg')).shape == IMAGE.shape
    assert cv2.VideoCapture(str(overlays / 'clip.avi.mp4')).get(cv2.CAP_PROP_FRAME_COUNT) == 2
    assert len(list(tmp_path.glob('out/earlier_*/predictions.jsonl'))) == 1


def test_predict_takes_a_plain_classifier_and_its_checkpoint(colours, tmp_path):
    root = colours.parent
    toys.run(
        'predict',
        root / 'plain.py',
        root / 'vit.pth',
        root / 'test/red',
        '--patch',
        8,
        '--work-dir',
        tmp_path,
    )
    lines = toys.lines_of(tmp_path / 'predictions.jsonl')
    assert [line['verified'] for line in lines] == [
        line['dissenting_mask'] is None for line in lines
    ]
    assert len(lines) == len(list(tmp_path.glob('overlays/*.jpg'))) == 3


@pytest.mark.parametrize(
    ('change', 'remedy'),
    [
        ({'mmcv-lite': None}, 'pip install mmcv-lite==2.1.0'),
        ({'mmcv-lite': '2.2.0'}, 'pip uninstall -y mmcv'),
        ({'mmcv': '2.1.0'}, 'pip uninstall -y mmcv'),
        ({'mmdet': None}, 'pip install mmdet==3.3.0'),
        ({'setuptools': '82.0.0'}, "pip install 'setuptools<80'"),
        ({'transformers': '5.0.0'}, "pip install 'transformers<5'"),
        ({'torch': '2.6.0+cpu'}, 'mmpatchcert test'),
    ],
)
def test_the_doctor_names_the_command_for_each_clash(change, remedy):
    versions = {name: version for name, version in (HEALTHY | change).items() if version}
    (new,) = set(doctor.version_findings(versions)) - set(doctor.version_findings(HEALTHY))
    assert new[2].startswith(remedy)


@pytest.mark.parametrize('module', ['cv2', 'mmengine.config', 'mmcv'])
def test_without_any_mmcv_the_one_missing_command_is_named(module, monkeypatch):
    monkeypatch.setattr(doctor, 'installed', lambda: {'mmdet': '3.3.0'})
    assert doctor.advice(module) == 'Run: pip install mmcv-lite==2.1.0'


def test_no_advice_overwrites_a_compiled_mmcv(monkeypatch):
    monkeypatch.setattr(doctor, 'installed', lambda: {'mmcv': '2.1.0'})
    assert doctor.advice('mmengine.config') == 'Run: pip install mmengine==0.10.7'


def test_the_doctor_works_when_the_toolbox_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / 'mmdet.py').write_text('raise ImportError("_ext.so: undefined symbol")')
    monkeypatch.setenv('PYTHONPATH', str(tmp_path))
    done = python('from mmpatchcert.cli.main import main; main(["doctor"])')
    assert done.returncode == 1 and 'compiled for another torch' in done.stdout


def test_the_toolbox_imports_beside_transformers_5(tmp_path, monkeypatch):
    (tmp_path / 'transformers.py').write_text(
        'from unittest.mock import Mock\nconfiguration_utils = Mock()'
    )
    for name, version in (('transformers', '5.0.0'), ('pycocotools', '2.0.7')):
        (tmp_path / f'{name}-{version}.dist-info').mkdir()
        (tmp_path / f'{name}-{version}.dist-info/METADATA').write_text(
            f'Name: {name}\nVersion: {version}\n'
        )
    monkeypatch.setenv('PYTHONPATH', str(tmp_path))
    assert python('import mmpretrain.models').returncode
    assert not python('import mmpatchcert, mmdet.models, mmpretrain.models').returncode


def test_the_entry_points_import_no_toolbox():
    done = python(
        'import sys, mmpatchcert.cli.main; print({"torch", "mmengine", "mmcv"} & sys.modules.keys())'
    )
    assert done.stdout.strip() == 'set()'
