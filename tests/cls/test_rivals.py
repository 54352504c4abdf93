import shutil

import pytest
import timm
import torch
from mmengine.config import Config

from mmpatchcert import Inferencer, InputError, guard
from mmpatchcert.cls.masking import IMAGES_AT_ONCE
from mmpatchcert.cls.patchcensor import PatchCensor
from mmpatchcert.cls.patchcleanser import PatchCleanser
from mmpatchcert.cls.smoothing import Smoothing
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.nn.bagnet import BagNet
from tests import toys
from tests.cls.test_patchcensor import DROPPING

LOCAL = {
    'bagnet': dict(type='mmpatchcert.BagNet', receptive_field=9, width=4, depths=(1, 1, 1, 1)),
    'tiled': dict(
        type='mmpatchcert.TiledViT', model='test_vit', pretrained=False, tilings=[(1, 1, 0, 0)]
    ),
}


@pytest.mark.parametrize('mode', ['drop', 'erase'])
@pytest.mark.parametrize('name', ['timm', 'vit average', 'vit overlapping', 'timm query norm'])
@pytest.mark.parametrize(
    ('defense', 'settings', 'chosen'),
    [
        (PatchCleanser, {}, [[0, 3], [1, 1], [0, 1], [2, 3]]),
        (Smoothing, {'width': 1}, [0, 4]),
        (Smoothing, {'shape': 'block', 'width': 2}, [0, 24]),
    ],
)
@torch.no_grad()
def test_pairs_bands_and_blocks_vote_alone_and_blind(defense, settings, chosen, name, mode):
    model = defense(DROPPING[name], patch=1, mode=mode, **settings).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    model.weights_changed()
    image, chosen = torch.randn(1, 3, 40, 40), torch.tensor(chosen)
    masks = model.masks(image, (1, 1))
    together = model.masker.logits(image, masks)('float32', chosen)
    assert not torch.allclose(together[0], together[1], atol=1e-4)
    for mask, expected in zip(chosen.split(1), together):
        hostile = image.masked_fill(masks.pixels(mask), torch.nan)
        alone = model.masker.logits(hostile, masks)('float32', mask)[0]
        assert torch.allclose(alone, expected, atol=1e-4)


def local_config(colours, folder, backbone):
    config = Config.fromfile(colours.with_name('plain.py'))
    config.model = dict(type='mmpatchcert.LocalClassifier', backbone=backbone, num_classes=2)
    config.optim_wrapper.optimizer.lr = 0.03
    config.train_cfg.max_epochs = 8
    config.dump(folder / 'local.py')
    return folder / 'local.py'


@pytest.mark.parametrize(
    ('defense', 'base', 'guarantee'),
    [
        ('patchcleanser', None, 'recovery'),
        ('smoothing', None, 'recovery'),
        ('patchguard', 'bagnet', 'recovery'),
        ('patchguard++', 'tiled', 'alert'),
    ],
)
def test_each_rival_trains_certifies_and_predicts(colours, tmp_path, defense, base, guarantee):
    config = local_config(colours, tmp_path, LOCAL[base]) if base else colours
    options = '--guard', defense, '--patch', 4
    toys.run('train', config, *options, '--work-dir', tmp_path)
    weights = next(tmp_path.glob('epoch_*.pth'))
    results = toys.evaluate(config, tmp_path, weights, *options)
    assert results['counts']['certified_accuracy'] == [6, 6]
    assert results['protocol']['guarantee'] == guarantee
    assert (results['metrics']['verified_ratio'] is None) == (guarantee == 'recovery')

    asked = {'certify_predictions': True} if defense == 'patchcleanser' else {}
    model = Inferencer(config, weights, defense=defense, patch=4, **asked)
    result = next(model.stream(colours.parent / 'test/red/0.png', overlays=True))
    assert (result['class'], result['label_certified']) == ('red', True)
    assert ('verified' in result) == (guarantee == 'alert')


def test_patchguard_needs_footprints_and_loads_a_published_bagnet(colours, tmp_path):
    with pytest.raises(InputError, match='needs small footprints'):
        Inferencer(colours, defense='patchguard')
    published = BagNet(9, 4, (1, 1, 1, 1)).state_dict()
    published |= {'fc.weight': torch.rand(2, 128), 'fc.bias': torch.rand(2)}
    config = Config.fromfile(local_config(colours, tmp_path, LOCAL['bagnet']))
    guard(config, 'patchguard')
    model = ImageModel(config).model
    model.load_state_dict(published)
    assert torch.equal(model.base.fc.weight.cpu(), published['fc.weight'])


@pytest.mark.parametrize('defense', ['patchcensor', 'smoothing'])
def test_an_image_too_small_for_a_source_patch_is_predicted_but_not_certified(
    colours, tmp_path, defense
):
    options = '--guard', defense, '--patch', 39, '--frame', 'source'
    assert toys.evaluate(colours, tmp_path, *options)['counts']['certified_accuracy'] == [0, 6]


def test_a_tiled_network_loads_a_timm_checkpoint_and_classifies_each_tile(colours, tmp_path):
    network = timm.create_model('test_resnet', num_classes=2).eval()
    torch.save(network.state_dict(), tmp_path / 'timm.pth')
    backbone = dict(type='mmpatchcert.TiledNetwork', model='test_resnet', tile=16, enlarged=16)
    config = local_config(colours, tmp_path, backbone)
    model = Inferencer(
        config, tmp_path / 'timm.pth', defense='patchguard', patch=4, precision='float32'
    )
    assert 'label_certified' in model(colours.parent / 'test/red/0.png')[0]
    image = torch.randn(1, 3, 64, 50)
    local = model.model.base.cpu().local_logits(image)
    assert local.shape == (1, 1, 2, 4, 4)
    assert torch.allclose(local[0, 0, :, 1, 2], network(image[..., 16:32, 32:48])[0], atol=1e-4)


@pytest.mark.parametrize('mode', ['drop', 'erase'])
@pytest.mark.parametrize('defense', [PatchCensor, PatchCleanser, Smoothing])
def test_images_that_share_a_pass_get_the_verdicts_that_they_get_alone(defense, mode, monkeypatch):
    settings = {PatchCensor: {'every_mask': True}, Smoothing: {'width': 1}}.get(defense, {})
    model = defense(DROPPING['timm'], patch=1, mode=mode, precision='float32', **settings).eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model.load_state_dict(model.state_dict())
    images = [*torch.randn(6, 3, 40, 40) + 0.3 * torch.randn(6, 3, 1, 1)]
    images[1] = torch.full_like(images[1], torch.nan)

    def verdicts(batch):
        return [
            (out.verdicts, out.pred_score.nan_to_num(0).tolist(), out.evidence[0](out.pred_label))
            for out in model.test_step({'inputs': batch})
        ]

    alone = [verdicts([image])[0] for image in images]
    real, sizes = model.masker.logits, []
    monkeypatch.setattr(
        model.masker, 'logits', lambda x, masks: sizes.append(len(x)) or real(x, masks)
    )
    monkeypatch.setattr(model.masker, 'chunk', lambda _, masks: 4 * len(masks))
    assert verdicts(images) == alone and len({str(one) for one in alone}) > 2
    assert sizes[:2] == [4, 2]


def test_an_evaluation_in_batches_keeps_the_images_before_a_damaged_one(
    colours, tmp_path, monkeypatch
):
    expected = toys.evaluate(colours, tmp_path / 'alone')['counts']
    monkeypatch.setitem(IMAGES_AT_ONCE, 'cpu', 4)
    data = shutil.copytree(colours.parent / 'test', tmp_path / 'data/test')
    whole = (data / 'blue/2.png').read_bytes()
    (data / 'blue/2.png').write_bytes(b'')
    with pytest.raises(SystemExit, match='2.png'):
        toys.evaluate(colours, tmp_path / 'run', '--data-root', data.parent)
    assert len(toys.lines_of(tmp_path / 'run/records.jsonl')) == 2
    (data / 'blue/2.png').write_bytes(whole)
    resumed = toys.evaluate(colours, tmp_path / 'run', '--data-root', data.parent, '--resume')
    assert resumed['counts'] == expected
