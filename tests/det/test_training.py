import shutil

import numpy as np
import pytest
import skimage.data
import torch
from mmengine.config import Config

from mmpatchcert import Inferencer, InputError
from mmpatchcert.det.calibration import choose_threshold, reachable_rate
from mmpatchcert.det.objectness_file import PRESETS, read_objectness
from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.nn.bagnet import BagNet
from tests import toys

CAT = skimage.data.chelsea()[..., ::-1].copy()
SMALL_TILED = dict(
    type='mmpatchcert.TiledViT',
    model='test_vit',
    pretrained=False,
    tilings=[(4, 4, 0, 0), (4, 4, 2, 2)],
)


def test_a_small_bagnet_trains_until_it_certifies(trained, tmp_path):
    results = toys.evaluate(trained, tmp_path)
    objects = [
        item for record in toys.lines_of(tmp_path / 'records.jsonl') for item in record['objects']
    ]
    large = [item['box'][2] - item['box'][0] >= 60 for item in objects]
    assert (
        ['anywhere' in item['survives'] for item in objects] == large
        and any(large)
        and not all(large)
    )
    assert results['counts']['certified_recall'] == [sum(large), len(large)]


def test_the_papers_bagnet_takes_training_steps_on_voc(shared, tmp_path):
    toys.run(
        'train', 'detectorguard-bagnet33-masking_perfect_voc', '--work-dir', tmp_path, '--limit', 20,
        '--data-root', shared / 'data/VOCdevkit', '--ann-file', 'train.txt', '--false-alert-rate', 0.1,
        '--cfg-options', 'objectness_recipe.pretrained=None', 'objectness_recipe.steps=2',
        'objectness_recipe.batch_size=1',
    )  # fmt: skip
    weights, stored = read_objectness(str(tmp_path / 'objectness.safetensors'))
    assert weights['backbone.bn1.num_batches_tracked'] == 2 and weights['backbone.bn1.bias'].any()
    assert stored['rule']['masking'] and stored['calibration']['images'] == 10


def test_the_authors_checkpoint_loads(tmp_path):
    weights = {
        **BagNet().state_dict(),
        'fc.weight': torch.rand(21, 2048),
        'fc.bias': torch.rand(21),
    }
    assert sum(value.numel() for value in BagNet().parameters()) == 16_261_184
    torch.save(
        {'model_state_dict': {f'module.{k}': v for k, v in weights.items()}}, tmp_path / 'a.pth'
    )
    config = read_config('detectorguard-bagnet33-masking_perfect_voc')
    with pytest.raises(InputError, match='no weights'):
        ImageModel(config).model.prepare()
    config.model.objectness = str(tmp_path / 'a.pth')
    model = ImageModel(config).model
    assert torch.equal(model.predictor.head.fc.weight.cpu(), weights['fc.weight'])
    assert (model.rule.threshold, model.rule.aggregation.mask) == (10, (8, 8))


@pytest.fixture
def tiled(shapes, tmp_path):
    config = Config.fromfile(toys.write_shapes_config(tmp_path / 'bagnet.py', shapes))
    config.model.backbone, config.model.rule = SMALL_TILED, {'zone': 12}
    config.pop('objectness_recipe')
    config.dump(tmp_path / 'tiled.py')
    return tmp_path / 'tiled.py'


def test_fit_writes_a_ready_config_that_can_be_moved(tiled, tmp_path, capsys):
    toys.run('fit', tiled, '--work-dir', tmp_path / 'fitted')
    assert 'Too few images' in capsys.readouterr().err
    moved = shutil.move(tmp_path / 'fitted', tmp_path / 'déplacé ici')
    results = toys.evaluate(moved / 'guarded.py', tmp_path / 'out')
    assert results['counts']['certified_recall'] == [3, 7] and not results['protocol']['notes']
    stored = read_objectness(str(moved / 'objectness.safetensors'))[1]
    assert (stored['training']['images'], stored['calibration']['images']) == (20, 20)


def test_fit_labels_a_bare_folder_with_the_detector(tiled, tmp_path):
    from tests.det.test_detectorguard import BOX

    config = Config.fromfile(tiled)
    config.model.detector = dict(type='mmengine.Scripted', boxes=[BOX], scores=[0.9])
    config.dump(tiled)
    (tmp_path / 'bare').mkdir()
    for number in range(20):
        toys.picture([('red', BOX)], seed=number).save(tmp_path / f'bare/{number}.PNG')
    toys.run('fit', tiled, '--images', tmp_path / 'bare', '--work-dir', tmp_path)
    stored = read_objectness(str(tmp_path / 'objectness.safetensors'))[1]
    assert (stored['training']['labels'], stored['classes']) == ('model-labelled', ['red'])
    toys.run('predict', tmp_path / 'guarded.py', tmp_path / 'bare/0.PNG', '--work-dir', tmp_path)
    assert toys.lines_of(tmp_path / 'predictions.jsonl')[0]['boxes'][0]['region_certified']


def test_calibrate_meets_its_target_and_keeps_the_earlier_weights(trained, tmp_path, capsys):
    folder = shutil.copytree(trained.parent, tmp_path / 'copy')
    before = (folder / 'objectness.safetensors').read_bytes()
    arguments = 'calibrate', folder / 'guarded.py', '--ann-file', 'train.txt', '--work-dir', folder
    with pytest.raises(SystemExit, match='Too few images.*40, where 99 are needed'):
        toys.run(*arguments, '--false-alert-rate', 0.01)
    toys.run(*arguments, '--false-alert-rate', 0.2)
    assert 'upper bound' in capsys.readouterr().out
    calibration = read_objectness(str(folder / 'objectness.safetensors'))[1]['calibration']
    results = toys.evaluate(folder / 'guarded.py', tmp_path / 'out', '--ann-file', 'train.txt')
    assert results['counts']['false_alert_rate'] == [calibration['alerts'], 40]
    assert calibration['alerts'] / 40 < min(0.2, calibration['upper_bound'])
    assert [path.read_bytes() for path in folder.glob('earlier_*/objectness.safetensors')] == [
        before
    ]


def test_the_chosen_threshold_gives_new_images_the_target_rate():
    draws = np.random.default_rng(0).random((2000, 99))
    rates = [1 - choose_threshold(list(critical), 0.05) for critical in draws]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.002)
    with pytest.raises(InputError, match='fraction between 0 and 1'):
        reachable_rate(1.5, 1000)


@pytest.mark.parametrize('name', PRESETS)
def test_each_preset_says_how_it_was_made_and_certifies_a_cat(name):
    _, stored = read_objectness(name)
    assert PRESETS[name].stat().st_size < (10e6 if name == 'bagnet' else 1.5e6)
    assert (
        stored['training']['command'].startswith('mmpatchcert ')
        and '/' not in stored['training']['command']
    )
    assert stored['calibration']['target'] <= 0.015
    model = Inferencer(
        'detectorguard_perfect_voc', objectness=name, classes=stored['classes']
    ).model
    with torch.no_grad():
        cat, grey = (model.observe(x)[0] for x in (CAT, np.full_like(CAT, 120)))
    assert cat.certify((0, 0, 451, 300))['anywhere'] and not grey.active.any()


def test_fit_takes_a_presets_design_by_name(shapes, tmp_path, hasty):
    config = toys.write_shapes_config(tmp_path / 'shapes.py', shapes)
    plain = Config.fromfile(config)
    plain.model.backbone, plain.model.rule = {}, {}
    plain.objectness_recipe = dict(steps=2, batch_size=2)
    plain.dump(config)
    toys.run('fit', config, '--objectness', 'bagnet', '--limit', 20, '--work-dir', tmp_path)
    stored, preset = (
        read_objectness(str(n))[1] for n in (tmp_path / 'objectness.safetensors', 'bagnet')
    )
    assert stored['backbone'] == preset['backbone'] and stored['classes'] == ['red', 'blue']
    assert stored['training']['recipe']['distil'] and stored['training']['recipe']['steps'] == 2
