import os
from pathlib import Path

import pytest
import torch

import mmpatchcert  # noqa: F401  (before the toolbox, for its shims)
from mmpatchcert.det.objectness_file import read_objectness, write_objectness
from tests import toys


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def hasty(monkeypatch):
    """Heads are barely trained, for tests that ask nothing of their quality."""
    monkeypatch.setattr('mmpatchcert.det.train_head.MIN_STEPS', 20)
    monkeypatch.setattr('mmpatchcert.det.train_head.WANTED_VIEWS', 1)


@pytest.fixture(scope='session')
def shared():
    folder = Path(os.environ.get('MMPATCHCERT_TEST_DATA', toys.ROOT.parent / 'shared'))
    if not folder.is_dir():
        pytest.skip(f'no real test data at {folder}; set MMPATCHCERT_TEST_DATA')
    return folder.absolute()


@pytest.fixture(scope='session')
def shapes(tmp_path_factory):
    """A VOC data set of red and blue rectangles."""
    return toys.write_shapes(tmp_path_factory.mktemp('shapes'))


@pytest.fixture(scope='session')
def trained(tmp_path_factory, shapes):
    """The guarded.py of a small BagNet that tools/train.py trained on the shapes."""
    folder = tmp_path_factory.mktemp('trained')
    config = toys.write_shapes_config(folder / 'config.py', shapes)
    toys.run_tool('train.py', config, '--work-dir', folder, '--false-alert-rate', 0.1)
    # Calibration puts the threshold within the noise, where rounding decides which images alert.
    # The large shapes score several times as much, on a scale that differs between processors.
    weights, stored = read_objectness(str(folder / 'objectness.safetensors'))
    stored['calibration']['threshold'] = 1.5 * stored['calibration']['threshold'] + 1
    write_objectness(folder / 'objectness.safetensors', weights, stored)
    return folder / 'guarded.py'


@pytest.fixture(scope='session')
def colours(tmp_path_factory):
    """The config of a small ViT, with its checkpoint and class folders of coloured noise."""
    return toys.write_colours(tmp_path_factory.mktemp('colours'))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
