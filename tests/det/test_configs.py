from collections import Counter
from pathlib import Path

import mmdet
import pytest
from mmengine.config import Config

from mmpatchcert import InputError, guard
from mmpatchcert.engine.config_files import read_config, shipped_configs
from mmpatchcert.engine.configs import datasets, type_name
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.guard import defense_of

ZOO = Path(mmdet.__file__).with_name('.mim') / 'configs'
REFUSED = {
    'tracking or video': {
        'bytetrack',
        'deepsort',
        'mask2former_vis',
        'masktrack_rcnn',
        'ocsort',
        'qdtrack',
        'sort',
        'strongsort',
    },
    'text-prompted': {'glip', 'grounding_dino', 'mm_grounding_dino'},
    'boxless': {'solo', 'solov2', 'panoptic_fpn', 'maskformer', 'reid'},
}


def outcome(path):
    try:
        config = Config.fromfile(path, import_custom_modules=False)
    except Exception:
        return 'broken in the wheel'
    if not (config.get('model') or {}).get('type'):
        return 'no model'
    try:
        guard(config)
    except InputError as error:
        folder = path.relative_to(ZOO).parts[0]
        expected = (why for why in REFUSED if why in str(error) and folder in REFUSED[why])
        return next(expected, f'{path.name}: {error}')
    for dataset in datasets(config, 'test') if defense_of(config) == 'detectorguard' else ():
        assert [type_name(step) for step in dataset.pipeline].count('KeepSource') == 1, path
    return 'guarded'


@pytest.mark.zoo
def test_every_detector_of_the_toolbox_is_guarded_or_refused_with_the_reason():
    paths = [
        path
        for path in ZOO.rglob('*.py')
        if path.relative_to(ZOO).parts[0] not in ('_base_', 'common')
    ]
    outcomes = Counter(map(outcome, paths))
    print(outcomes)
    assert outcomes.keys() - {'no model', 'broken in the wheel'} == {'guarded', *REFUSED}
    assert outcomes['guarded'] > 650 and outcomes['broken in the wheel'] < 10


@pytest.mark.parametrize('name', shipped_configs())
def test_each_shipped_config_is_guarded_and_builds(name):
    config = read_config(name)
    assert name.startswith(defense_of(config))
    before = config.to_dict()
    guard(config)
    assert config.to_dict() == before
    if (
        'vit-base' in name or 'vit-large' in name
    ):  # slow to build, and the smaller ones share their code
        return
    model = ImageModel(config, 'cpu').model
    assert model.defense == defense_of(config)
    assert model.checkpoint or any(word in name for word in ('perfect', 'cifar10', 'rcnn-small'))


def test_a_config_names_its_base_before_any_import():
    for path in shipped_configs().values():
        code = [line for line in path.read_text().splitlines() if line and line[0] != '#']
        assert code[0].startswith('_base_ =')


def test_the_validation_pipeline_is_left_alone():
    config = read_config('detectorguard_faster-rcnn_voc')
    assert 'KeepSource' not in str(config.val_dataloader) and 'KeepSource' in str(
        config.test_dataloader
    )
