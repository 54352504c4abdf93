import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import mmdet
import pytest
import torch
from mmcv.transforms import BaseTransform
from mmengine.config import Config
from mmengine.logging.logger import _get_device_id
from mmengine.registry import TRANSFORMS

from mmpatchcert.engine.runner import _join
from tests import toys

MANY = '--ann-file', 'train.txt', '--limit', 39


def outcome(folder):
    results, records = toys.results_in(folder), toys.lines_of(folder / 'records.jsonl')
    for item in (results, *records):
        item.pop('seconds_per_image' if item is results else 'seconds')
    return results, records


@pytest.fixture(scope='module')
def unbroken(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp('unbroken')
    toys.evaluate(trained, folder, *MANY)
    return folder


def test_the_files_have_the_documented_shape(unbroken):
    results, records = toys.results_in(unbroken), toys.lines_of(unbroken / 'records.jsonl')
    assert results['format_version'] == records[0]['format_version'] == 1
    assert {'defense', 'guarantee', 'patch', 'frame', 'images_hash', 'weights_hash'} <= results[
        'protocol'
    ].keys()
    assert list(results['seconds_per_image']) == ['base', 'defense', 'certification']
    assert results['metrics']['ap50_base'] == results['toolbox_metrics']['pascal_voc/mAP'] == 1
    assert [record['index'] for record in records] == list(range(39))


def test_a_killed_run_resumes(trained, unbroken, tmp_path):
    records = tmp_path / 'records.jsonl'
    for lines in (2, 20):
        process = subprocess.Popen(
            toys.tool('test.py', trained, *MANY, '--resume', '--work-dir', tmp_path)
        )
        while process.poll() is None and not (
            records.exists() and records.read_bytes().count(b'\n') >= lines
        ):
            time.sleep(0.002)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    toys.evaluate(trained, tmp_path, *MANY, '--resume')
    assert outcome(tmp_path) == outcome(unbroken)


@pytest.mark.parametrize('share', [0.001, 0.4, 0.9999, 1])
def test_a_run_cut_in_the_middle_of_a_line_resumes(trained, unbroken, tmp_path, share):
    whole = (unbroken / 'records.jsonl').read_bytes()
    kept = whole[: int(len(whole) * share)]
    (tmp_path / 'records.jsonl').write_bytes(kept)
    toys.evaluate(trained, tmp_path, *MANY, '--resume')
    assert outcome(tmp_path) == outcome(unbroken)
    assert (tmp_path / 'records.jsonl').read_bytes().startswith(kept[: kept.rfind(b'\n') + 1])


def test_a_full_disk_loses_no_finished_record(trained, unbroken, tmp_path):
    room = (unbroken / 'records.jsonl').stat().st_size // 2
    done = subprocess.run(
        toys.tool('test.py', trained, *MANY, '--work-dir', tmp_path), capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )  # fmt: skip
    assert done.returncode and '--resume' in done.stderr and 'Traceback' not in done.stderr
    finished = (tmp_path / 'records.jsonl').read_bytes().rpartition(b'\n')[0]
    toys.evaluate(trained, tmp_path, *MANY, '--resume')
    assert finished.count(b'\n') > 15 and (tmp_path / 'records.jsonl').read_bytes().startswith(
        finished
    )
    assert outcome(tmp_path) == outcome(unbroken)


def test_the_batch_size_changes_nothing(trained, unbroken, tmp_path):
    toys.evaluate(trained, tmp_path, *MANY, '--cfg-options', 'test_dataloader.batch_size=4')
    assert outcome(tmp_path) == outcome(unbroken)


def test_workers_change_nothing_and_need_no_shared_memory(trained, unbroken, tmp_path, monkeypatch):
    def share(storage):
        (tmp_path / f'shared-{os.getpid()}').touch()
        return shared(storage)

    def check(name):
        (tmp_path / f'read-{os.getpid()}').touch()

    shared = torch.UntypedStorage._share_fd_cpu_
    monkeypatch.setattr(torch.UntypedStorage, '_share_fd_cpu_', share)
    monkeypatch.setattr('mmpatchcert.engine.loop.check_image', check)
    monkeypatch.setattr('mmpatchcert.engine.loop.WITHOUT_WORKERS', set())
    toys.evaluate(trained, tmp_path, *MANY, '--cfg-options', 'test_dataloader.num_workers=2')
    assert outcome(tmp_path) == outcome(unbroken)
    assert len(list(tmp_path.glob('read-*'))) == 3 and not list(tmp_path.glob('shared-*'))


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


def test_two_processes_share_an_odd_number_of_images(trained, unbroken, tmp_path):
    command = [toys.ROOT / 'tools/dist_test.sh', trained, 2, *MANY, '--work-dir', tmp_path]
    subprocess.run(
        list(map(str, command)),
        check=True,
        env={**os.environ, 'PYTHON': sys.executable, 'PORT': free_port()},
    )
    assert outcome(tmp_path)[0] == outcome(unbroken)[0]
    assert [path.name for path in tmp_path.glob('records*')] == ['records.jsonl']


def test_a_task_that_sees_one_gpu_takes_that_one(monkeypatch):
    chosen = []
    task = dict(SLURM_PROCID='3', SLURM_NTASKS='4', SLURM_LOCALID='3', MASTER_ADDR='127.0.0.1')
    monkeypatch.setattr(os, 'environ', {**task, 'CUDA_VISIBLE_DEVICES': '5'})
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: 1)
    monkeypatch.setattr(torch.cuda, 'set_device', chosen.append)
    monkeypatch.setattr(torch.distributed, 'init_process_group', lambda *_, **__: None)
    _join('slurm')
    assert chosen == [0] and _get_device_id() == 5


def test_two_slurm_tasks_do_too(trained, unbroken, tmp_path):
    command = toys.tool('test.py', trained, *MANY, '--work-dir', tmp_path, '--launcher', 'slurm')
    job = {
        **os.environ,
        'SLURM_NTASKS': '2',
        'MASTER_ADDR': '127.0.0.1',
        'MASTER_PORT': free_port(),
    }
    tasks = [
        subprocess.Popen(
            command,
            env={**job, 'SLURM_PROCID': rank, 'SLURM_LOCALID': rank, 'OMP_NUM_THREADS': '1'},
        )
        for rank in '01'
    ]
    assert [task.wait() for task in tasks] == [0, 0]
    assert outcome(tmp_path)[0] == outcome(unbroken)[0]


@pytest.mark.parametrize(
    ('change', 'cause'),
    [
        (('--patch', 16), 'patch'),
        (('--limit', 38), 'data'),
        (('--guard-options', 'threshold=3'), 'settings'),
    ],
)
def test_records_of_another_run_are_refused_and_kept(trained, unbroken, tmp_path, change, cause):
    earlier = (shutil.copytree(unbroken, tmp_path / 'out') / 'records.jsonl').read_bytes()
    with pytest.raises(SystemExit, match=f'Cannot resume.*{cause}'):
        toys.evaluate(trained, tmp_path / 'out', *MANY, *change, '--resume')
    toys.evaluate(trained, tmp_path / 'out', '--limit', 1)
    assert [path.read_bytes() for path in tmp_path.glob('out/earlier_*/records.jsonl')] == [earlier]


def test_records_of_other_weights_are_refused(colours, tmp_path):
    import torch

    toys.evaluate(colours, tmp_path)
    weights = torch.load(colours.with_name('vit.pth'))
    torch.save({**weights, 'head.bias': weights['head.bias'] + 1}, tmp_path / 'other.pth')
    with pytest.raises(SystemExit, match='Cannot resume.*weights'):
        toys.evaluate(colours, tmp_path, tmp_path / 'other.pth', '--resume')


def test_a_corrupt_image_stops_the_run_by_name_and_it_resumes(trained, shapes, unbroken, tmp_path):
    image = shutil.copytree(shapes, tmp_path / 'data') / 'JPEGImages/9.png'
    whole, arguments = image.read_bytes(), (*MANY, '--data-root', tmp_path / 'data')
    image.write_bytes(whole[:5000])
    with pytest.raises(SystemExit, match='JPEGImages/9.png'):
        toys.evaluate(trained, tmp_path, *arguments)
    assert len(toys.lines_of(tmp_path / 'records.jsonl')) == 9
    image.write_bytes(whole)
    assert (
        toys.evaluate(trained, tmp_path, *arguments, '--resume')['metrics']
        == outcome(unbroken)[0]['metrics']
    )
    image.write_bytes(image.with_stem('8').read_bytes())
    with pytest.raises(SystemExit, match='9.png has changed'):
        toys.evaluate(trained, tmp_path, *arguments, '--resume')


@TRANSFORMS.register_module()
class Shake(BaseTransform):
    def transform(self, results):
        results['img'][0, :4, 0] = list(os.urandom(4))
        return results


@pytest.mark.parametrize(
    ('step', 'message'),
    [(dict(type='RandomFlip', prob=0.5), 'RandomFlip'), (dict(type='Shake'), 'is random')],
)
def test_a_random_transform_is_refused(trained, tmp_path, step, message):
    config = Config.fromfile(trained)
    config.test_dataloader.dataset.pipeline.insert(-1, step)
    config.dump(tmp_path / 'random.py')
    with pytest.raises(SystemExit, match=message):
        toys.evaluate(tmp_path / 'random.py', tmp_path / 'out')


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--data-root', 'nowhere'], 'data folder nowhere does not exist'),
        (['--ann-file', 'absent.txt'], 'absent.txt.*--data-root'),
        (['absent.pth'], 'absent.pth does not exist'),
        (['--tta'], 'voids the certificate'),
        (['--patch', 416], '416x416 patch'),
        (['--guard', 'patchcensor'], 'no defense for a detector'),
    ],
)
def test_a_bad_argument_stops_the_run_with_its_cause(trained, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        toys.evaluate(trained, tmp_path, *arguments)


def test_the_toolboxs_own_tool_runs_a_guarded_config(trained, tmp_path):
    import torch

    pytest.importorskip('mmcv._ext')
    if not hasattr(sys.modules['mmcv._ext'], '__file__'):
        pytest.skip("MMDetection's own tool needs the compiled mmcv")
    torch.save({'state_dict': {}}, tmp_path / 'empty.pth')
    script = Path(mmdet.__file__).with_name('.mim') / 'tools/test.py'
    subprocess.run(
        [sys.executable, script, trained, tmp_path / 'empty.pth', '--work-dir', tmp_path],
        check=True,
    )
    assert (
        toys.results_in(tmp_path)['metrics'] == toys.evaluate(trained, tmp_path / 'ours')['metrics']
    )
