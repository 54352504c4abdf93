"""ObjectSeeker's parts reuse a ResNet's features of the parts that they hold."""

from collections import defaultdict
from threading import get_ident
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmdet.models.backbones import Res2Net, ResNet, ResNetV1d, ResNeXt
from torch import nn

from mmpatchcert import guard
from mmpatchcert.det.parts import PartDetector
from mmpatchcert.det.rounded import remembering, rounded
from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.inference import ImageModel


def quick(network, **settings):
    detector = nn.Module()
    detector.data_preprocessor = SimpleNamespace(device=torch.device('cpu'))
    detector.backbone = network(**{'depth': 50, 'base_channels': 8, **settings})
    for layer in detector.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if getattr(layer, 'track_running_stats', False):
            layer.running_mean.normal_(0, 0.5)
    return rounded(detector.eval(), 'float32')


@pytest.mark.parametrize(
    ('network', 'settings'),
    [
        (ResNet, dict(depth=18)),
        (ResNet, dict(out_indices=(1, 3))),
        (ResNet, dict(style='caffe', strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2))),
        (ResNetV1d, dict(strides=(1, 4, 2, 1))),
        (ResNeXt, dict(groups=2, base_width=4)),
    ],
)
@torch.no_grad()
def test_features_equal_the_whole_networks_after_any_change(network, settings):
    whole = quick(network, **settings)
    reusing, rng = remembering(whole), np.random.default_rng(0)
    assert reusing is not whole
    for size in ((41, 611), (333, 64), (7, 5)):
        images = torch.randn(1, 3, *size)
        for step in range(9):
            rows, cols = (slice(a := rng.integers(n), a + rng.integers(40)) for n in size)
            images[..., slice(None) if step % 3 else rows, cols] = 100 * rng.normal()
            found, expected = reusing.backbone(images), whole.backbone(images)
            for got, wanted in zip(found, expected, strict=True):
                assert (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()
                got.zero_()  # as a neck may


@torch.no_grad()
def test_a_strip_costs_a_fraction_of_the_work():
    whole, cells = quick(ResNet), []
    whole.backbone.network.layer2[-1].register_forward_hook(lambda *io: cells.append(io[2].numel()))
    reusing, images = remembering(whole), torch.zeros(1, 3, 32, 800)
    reusing.backbone(images)
    images[..., 400:430] = 1
    reusing.backbone(images)
    assert cells[1] < cells[0] / 4


@pytest.mark.parametrize(
    ('network', 'settings'),
    [
        (ResNet, dict(norm_cfg=dict(type='GN', num_groups=2))),
        (ResNet, dict(norm_cfg=dict(type='BN', track_running_stats=False))),
        (
            ResNet,
            dict(plugins=[dict(cfg=dict(type='ContextBlock', ratio=1), position='after_conv3')]),
        ),
        (ResNet, dict(conv_cfg=dict(type='Conv2d', padding_mode='circular'))),
        (Res2Net, dict(base_width=8)),
    ],
)
def test_networks_that_may_see_further_reuse_nothing(network, settings):
    whole = quick(network, **settings)
    assert remembering(whole) is whole


@pytest.mark.parametrize('precision', ['float32', 'bfloat16'])
def test_a_patch_changes_no_bit_of_the_parts_that_hide_it(
    monkeypatch, threads, tmp_path, precision
):
    threads(2)
    config = read_config('mmdet::retinanet/retinanet_r18_fpn_1x_coco.py')
    config.model.backbone.update(base_channels=8)
    config.model.neck.update(in_channels=[8, 16, 32, 64], out_channels=8)
    config.model.bbox_head.update(in_channels=8, feat_channels=8)
    config.model.test_cfg.update(score_thr=0, nms_pre=5)
    for step in config.test_dataloader.dataset.pipeline:
        if step.type == 'Resize':
            step.scale = 250, 150
    guard(config, 'objectseeker', cuts=3, precision=precision)
    torch.save(ImageModel(config, 'cpu').model.base.state_dict(), tmp_path / 'random.pth')
    config.model.checkpoint = str(tmp_path / 'random.pth')
    guarded, detect, runs = ImageModel(config, 'cpu'), PartDetector.__call__, []
    shown, lanes = defaultdict(list), set()  # the parts shown to each copy; the threads

    def recording(self, image, parts, scale, arithmetic):
        found = detect(self, image, parts, scale, arithmetic)
        runs[-1][(*parts[0].tolist(), arithmetic)] = found.bboxes.tolist(), found.scores.tolist()
        shown[self.quick(arithmetic)].append(parts)
        lanes.add(get_ident())
        return found

    monkeypatch.setattr(PartDetector, '__call__', recording)
    image = np.random.default_rng(0).integers(256, size=(120, 208, 3), dtype=np.uint8)
    for content in (image[:30, :52].copy(), 0, 255):
        image[30:60, 104:156] = content
        runs.append({})
        guarded(image)
        monkeypatch.setattr(nn.Parameter, '__deepcopy__', None)  # later images copy no weights
    hiding = [k for k in runs[0] if k[2] <= 104 or k[0] >= 156 or k[3] <= 30 or k[1] >= 60]
    assert len(hiding) >= 6 and all(runs[0][key][0] for key in hiding)
    assert all(run[key] == runs[0][key] for run in runs for key in hiding)
    assert runs[0] != runs[1]
    growth = torch.cat([torch.cat(series).diff(dim=0) for series in shown.values()])
    assert len(growth) and (growth * torch.tensor([-1, -1, 1, 1]) >= 0).all()
    heads = [quick.bbox_head for quick in shown]
    assert len(lanes) == 2 and len(set(heads)) == len(heads)  # no two threads share a layer
