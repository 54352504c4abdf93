import shlex

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from PIL import Image

from mmpatchcert import guard
from mmpatchcert.attacks.patch import Goal, optimise
from mmpatchcert.core.detectorguard import Evidence
from mmpatchcert.core.patchcensor import Tally
from mmpatchcert.core.placements import VERDICTS
from mmpatchcert.core.threat import Resampling
from mmpatchcert.det.victims import LabelledObject
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.nn.tiled_vit import TiledViT
from tests import contract, toys  # noqa: F401  (contract registers Colours)
from tests.det.test_detectorguard import BOX, IMAGE, guarded, plain  # noqa: F401


@MODELS.register_module()
class Squeamish(BaseModel):
    """Finds the coloured squares, but loses all confidence at one bright green pixel."""

    def forward(self, inputs, data_samples=None, mode='predict'):
        blue, green, red = inputs[0].float()
        boxes = []
        for start in (0, 104):
            y, x = (torch.maximum(red, blue) - green > 150)[:, start : start + 104].nonzero().T
            boxes += (
                [[start + x.min(), y.min(), start + x.max() + 1, y.max() + 1]] if len(x) else []
            )
        score = (9 - (green / 10).flatten().logsumexp(0) / 2 + 5).sigmoid().pow(8)
        data_samples[0].pred_instances = InstanceData(
            bboxes=torch.tensor(boxes).to(score).view(-1, 4),
            scores=score.expand(len(boxes)),
            labels=score.new_zeros(len(boxes), dtype=torch.long),
        )
        return data_samples


@pytest.fixture
def detector(trained, tmp_path):
    config = Config.fromfile(trained)
    config.model.detector = dict(type='mmengine.Squeamish')
    config.dump(tmp_path / 'squeamish.py')
    return tmp_path / 'squeamish.py', '--work-dir', tmp_path, '--steps', 20


def test_a_hiding_attack_beats_the_detector_and_no_certificate(detector, tmp_path):
    toys.run('attack', *detector, '--adaptive')
    results, records = toys.results_in(tmp_path), toys.lines_of(tmp_path / 'records.jsonl')
    assert (
        results['metrics']['attack_success_base']
        == 1
        > results['metrics']['attack_success_defended']
    )
    assert results['metrics']['certified_broken'] == 0 < results['counts']['certified'][0]
    for record in records:
        clean = np.array(Image.open(record['image']))
        patched = np.array(Image.open(tmp_path / record['attacks']['adaptive']['file']))
        (x1, y1, x2, y2), changed = record['patches'][0], (clean != patched).any(-1)
        assert changed.sum() == changed[y1:y2, x1:x2].sum() > 0
        assert (
            Resampling(208, 416).touched(x2 - x1) <= 32 < Resampling(208, 416).touched(x2 - x1 + 1)
        )


def test_the_audit_catches_an_unsound_certificate_and_reproduces_it(
    detector, tmp_path, monkeypatch
):
    monkeypatch.setattr(Evidence, 'certify', lambda *_: dict.fromkeys(VERDICTS, True))
    with pytest.raises(SystemExit, match='BROKEN') as caught:
        toys.run('attack', *detector, '--guard-options', 'threshold=1000')
    assert toys.results_in(tmp_path)['metrics']['certified_broken'] > 0
    with pytest.raises(SystemExit, match='BROKEN'):
        toys.run(*shlex.split(str(caught.value).splitlines()[-1])[1:])
    assert toys.results_in(tmp_path / 'again')['counts']['certified_broken'] == [1, 1]


@pytest.fixture
def classifier(colours, tmp_path):
    """A linear classifier that is barely sure of either colour, so that a patch tips it."""
    config = Config.fromfile(colours.with_name('plain.py'))
    backbone = dict(type='mmengine.Colours', side=4)
    config.model = dict(type='mmpatchcert.LocalClassifier', backbone=backbone, num_classes=2)
    config.data_preprocessor = dict(mean=[0] * 3, std=[255] * 3, to_rgb=True)
    config.dump(tmp_path / 'linear.py')
    weights = {'classifier.fc.weight': torch.tensor([[-1.0, 0, 1], [1, 400, -1]]) * 3}
    weights['classifier.fc.bias'] = torch.tensor([0, -1200 * 30.5 / 255 - 1.2])
    torch.save(weights, tmp_path / 'linear.pth')
    return tmp_path / 'linear.py', tmp_path / 'linear.pth', '--patch', 8, '--work-dir', tmp_path


@pytest.mark.parametrize('defense', ['patchcensor', 'patchcleanser', 'patchguard++'])
def test_a_misclassification_attack_beats_the_classifier_and_no_certificate(
    classifier, tmp_path, defense
):
    toys.run(
        'attack', *classifier, '--guard', defense, '--adaptive', '--steps', 10, '--certified-only'
    )
    metrics = toys.results_in(tmp_path)['metrics']
    assert metrics['attack_success_base'] > 0 == metrics['certified_broken']
    assert metrics['robust_defended'] == 1
    with pytest.raises(SystemExit, match='holds an attack'):
        toys.run('leaderboard', tmp_path)


def test_the_audit_catches_a_classifier_that_verifies_everything(classifier, monkeypatch):
    monkeypatch.setattr('mmpatchcert.cls.patchcensor.tally', lambda *_: Tally(None, None))
    with pytest.raises(SystemExit, match='BROKEN'):
        toys.run('attack', *classifier, '--steps', 10)


@pytest.mark.parametrize('defense', ['detectorguard', 'objectseeker'])
def test_real_detectors_give_a_gradient(plain, trained, defense):  # noqa: F811
    config = guarded(plain, trained, checkpoint=plain[1])
    guard(config, defense, **({'cuts': 1} if defense == 'objectseeker' else {}))
    config.model.detector.get('test_cfg', {}).get('rcnn', config.model.detector.test_cfg)[
        'score_thr'
    ] = 0
    image = torch.from_numpy(IMAGE).permute(2, 0, 1).float().requires_grad_()
    LabelledObject(ImageModel(config), IMAGE, [0, 0, 208, 120], 0).adaptive_loss(image).backward()
    assert image.grad.isfinite().all() and image.grad.any()


@pytest.mark.parametrize('precision', ['float32', 'bfloat16'])
def test_the_tiled_vit_gives_the_same_features_with_a_gradient(precision):
    backbone = TiledViT('test_vit', [(2, 2, 0, 0)], precision, pretrained=False)
    image = torch.randn(1, 3, 64, 64, requires_grad=True)
    cells = backbone(image)
    assert torch.allclose(cells, backbone(image.detach()), atol=0.05)
    cells[0, 0, 0, 0, 0].backward()
    assert image.grad[..., :32, :32].any() and not image.grad[..., 32:].any()


def test_the_perfect_detector_is_refused(trained, tmp_path):
    with pytest.raises(SystemExit, match='no patch can attack it'):
        toys.run('attack', trained, '--work-dir', tmp_path)


def test_no_pixel_outside_the_patch_changes_in_an_image_of_floats():
    image = 300 * torch.rand(3, 16, 16)
    patched = optimise(Goal(torch.sum, lambda _: False), image, [[2, 3, 6, 7]], 3)
    assert (patched != image).any(0).nonzero().tolist() == [
        [y, x] for y in range(3, 7) for x in range(2, 6)
    ]
