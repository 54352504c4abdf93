"""Verdicts on CUDA against the CPU's."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import skimage.data
import torch

import mmpatchcert
from mmpatchcert import Inferencer
from tests.det.test_detectorguard import IMAGE, guarded, plain  # noqa: F401

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA device')

GPU = 'cuda'
PHOTOS = [Path(skimage.data.data_dir, name) for name in ('chelsea.png', 'coffee.png')]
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


TF32 = """
import torch, torch.nn.functional as F
from mmpatchcert.nn.precision import stated_precision

def errors():
    x, w = torch.randn(2, 512, 512, device='cuda')
    cases = (F.linear, x, w), (F.conv2d, x.view(4, 64, 32, 32), w[:72].view(64, 64, 3, 3))
    return [(f(a, b) - f(a.double(), b.double())).abs().max() for f, a, b in cases]

{}
with torch.autocast('cuda'), stated_precision(torch.device('cuda')):
    assert max(errors()) < 1e-3
assert errors()[0] > 1e-3 or torch.cuda.get_device_capability()[0] < 8
"""


@pytest.mark.parametrize(
    'switch',
    [
        'torch.backends.cuda.matmul.allow_tf32 = True',
        "torch.set_float32_matmul_precision('high')",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    ],
)
def test_tf32_and_autocast_are_off_inside_a_defense_alone(switch):
    if 'fp32_precision' in switch and not hasattr(torch.backends.cudnn, 'conv'):
        pytest.skip('this torch has no such switch')
    subprocess.run([sys.executable, '-c', TF32.format(switch)], check=True)


def waits(inferencer):
    """How often this package has the CPU wait for the GPU, as every transfer does."""
    inferencer(PHOTOS[0])
    torch.cuda.set_sync_debug_mode('warn')
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter('always')
            inferencer(PHOTOS[0])
    finally:
        torch.cuda.set_sync_debug_mode('default')
    package = Path(mmpatchcert.__file__).parent
    return sum(Path(warning.filename).is_relative_to(package) for warning in caught)


@pytest.mark.parametrize(
    ('config', 'setting', 'few', 'many'),
    [
        ('patchcensor_vit-small_in1k', 'masks_per_axis', 4, 12),
        ('patchcensor_resnet50_in1k', 'masks_per_axis', 4, 12),
        ('objectseeker_detr_voc', 'cuts', 1, 6),
        ('detectorguard_detr_voc', 'patch', 112, 8),
    ],
)
def test_more_masks_or_placements_take_no_more_transfers(config, setting, few, many):
    counts = [waits(Inferencer(config, precision='float32', **{setting: n})) for n in (few, many)]
    assert 0 < counts[1] <= counts[0]
