"""Verdicts on CUDA against the CPU's."""

import copy
from pathlib import Path

import pytest
import skimage.data
import torch

from mmpatchcert import Inferencer
from mmpatchcert.nn.precision import stated_precision
from tests.det.test_detectorguard import IMAGE, guarded, plain  # noqa: F401

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA device')

GPU = 'cuda'
PHOTOS = [Path(skimage.data.__file__).with_name(name) for name in ('chelsea.png', 'coffee.png')]
VERDICTS = 'alert', 'label', 'verified', 'label_certified', 'region_certified', 'flagged'


def verdicts(result):
    boxes = sorted(str(verdicts(box)) for box in result.get('boxes', ()))
    return {key: result[key] for key in VERDICTS if key in result}, boxes


def on_both(config, images, **settings):
    for device in ('cpu', GPU):
        yield list(map(verdicts, Inferencer(config, device=device, **settings)(images)))


@pytest.mark.parametrize(
    ('config', 'settings'),
    [
        ('detectorguard_detr_voc', {}),
        ('detectorguard-bagnet_detr_voc', {}),
        ('objectseeker_detr_voc', {'cuts': 2}),
        ('patchcensor-fast_vit-small_in1k', {}),
        ('patchcensor_resnet50_in1k', {'masks_per_axis': 4}),
        ('patchcleanser_vit-small_in1k', {'masks_per_axis': 3, 'certify_predictions': True}),
        ('smoothing_vit-small_in1k', {}),
        ('patchguard_vit-small_in1k', {}),
        ('patchguard++_vit-small_in1k', {}),
    ],
)
def test_float32_verdicts_equal_the_cpus(config, settings):
    cpu, gpu = on_both(config, PHOTOS, precision='float32', **settings)
    assert cpu == gpu


def test_an_alert_equals_the_cpus(plain, trained):  # noqa: F811
    cpu, gpu = on_both(
        copy.deepcopy(guarded(plain, trained)), IMAGE, checkpoint=plain[1], score_thr=1
    )
    assert cpu == gpu and gpu[0][0]['alert']


@pytest.mark.parametrize('mode', ['drop', 'erase'])
def test_bfloat16_votes_of_a_batch_equal_the_cpus_float32(mode):
    votes = []
    for device, precision in (('cpu', 'float32'), (GPU, 'bfloat16')):
        settings = dict(device=device, precision=precision, mode=mode, every_mask=True)
        images = Inferencer('patchcensor-fast_vit-small_in1k', **settings).images
        packed = list(map(images.pack, PHOTOS))
        batch = {key: [one[key][0] for one in packed] for key in packed[0]}
        votes.append([output.votes for output in images.model.test_step(batch)])
    assert votes[0] == votes[1]


def test_tf32_and_autocast_are_off_inside_a_defense(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, 'allow_tf32', True)
    x = torch.randn(512, 512, device=GPU)
    with torch.autocast('cuda'), stated_precision(x.device):
        product = x @ x
    assert (product - x.double() @ x.double()).abs().max() < 1e-3
    assert torch.backends.cuda.matmul.allow_tf32
