import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmpatchcert import InputError
from mmpatchcert.core.placements import Placements
from mmpatchcert.core.threat import Resampling, ThreatModel
from mmpatchcert.nn.bagnet import BagNet
from mmpatchcert.nn.frame import to_input

SIZES = [(500, 416), (333, 224), (97, 224), (1000, 97), (225, 224)]


@pytest.mark.parametrize('patch', [0, -3, 2.5, '32', True, (1, 2, 3)])
def test_impossible_sizes_are_refused(patch):
    with pytest.raises(InputError, match='patch'):
        ThreatModel.of(patch)


def test_a_resize_spreads_a_patch_beyond_its_scale():
    assert Resampling(500, 416).touched(38) == 33
    assert Resampling(500, 224, radius=2).touched(71) == 36


@pytest.mark.parametrize(('source', 'target'), SIZES)
@pytest.mark.parametrize(
    ('library', 'kernel', 'radius'),
    [('pillow', Image.BILINEAR, 1), ('pillow', Image.BICUBIC, 2), ('pillow', Image.LANCZOS, 3),
     ('cv2', cv2.INTER_NEAREST, 1), ('cv2', cv2.INTER_LINEAR, 1), ('cv2', cv2.INTER_CUBIC, 2),
     ('cv2', cv2.INTER_AREA, 1)],
)  # fmt: skip
def test_touched_bounds_real_resizers(source, target, library, kernel, radius):
    dots = np.eye(source, dtype=np.float32)
    if library == 'cv2':
        reached = cv2.resize(dots, (target, source), interpolation=kernel) != 0
    else:
        reached = np.asarray(Image.fromarray(dots).resize((target, source), kernel)) != 0
    resampling = Resampling(source, target, radius, library == 'pillow' or kernel == cv2.INTER_AREA)
    for patch in (1, 7, 38):
        for start in range(source):
            hit = np.flatnonzero(reached[start : start + patch].any(0))
            assert not len(hit) or np.ptp(hit) + 1 <= resampling.touched(patch)


@pytest.mark.parametrize(('source', 'target'), SIZES)
def test_sources_bounds_the_objectness_resize(source, target):
    resampling = Resampling(source, target)
    runs = torch.tensor([resampling.sources(pixel, pixel + 1) for pixel in range(target)])
    for pixel in range(source):
        row = torch.zeros(1, source)
        row[0, pixel] = 1e12
        reached = (to_input(row, target) != to_input(0 * row, target))[0, 0]
        assert (
            reached.any() and (runs[reached, 0] <= pixel).all() and (pixel < runs[reached, 1]).all()
        )


@pytest.mark.parametrize(('patch', 'cells'), [(32, 8), (33, 9), (1, 5)])
def test_how_many_bagnet_cells_a_patch_corrupts(patch, cells):
    placements = Placements.on(BagNet(width=1).geometry(416, 416), (patch, patch))
    assert placements.rows.corrupted.sum(-1).max() == cells
