import copy

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.structures import InstanceData

from mmpatchcert import Inferencer, InputError, guard
from mmpatchcert.det.parts import BATCH_PIXELS, BATCHED_HEADS, PartDetector
from mmpatchcert.det.rounded import rounded
from mmpatchcert.det.wrapper import with_boxes
from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.inference import ImageModel
from tests import toys
from tests.det.test_detectorguard import IMAGE, plain  # noqa: F401


@MODELS.register_module()
class Squares(BaseModel):
    """Finds the red and the blue squares, and imagines one in a narrow input, the surer the narrower."""

    def forward(self, inputs, data_samples=None, mode='predict'):
        blue, green, red = inputs[0].float()
        rows = [(0, 0, 3, 3, 0.5 + green[0, 0] / 1000, 0)] if red.shape[1] < 60 else []
        for label, cells in enumerate((red - green > 100, blue - green > 100)):
            for start in (0, 104) if red.shape[1] == 208 else (0,):
                y, x = cells[:, start : start + (104 if red.shape[1] == 208 else 208)].nonzero().T
                if len(x):
                    size = 0.7 + (y.max() - y.min()) / 400
                    rows.append(
                        (start + x.min(), y.min(), start + x.max() + 1, y.max() + 1, size, label)
                    )
        table = torch.tensor(rows).float().view(-1, 6)
        data_samples[0].pred_instances = InstanceData(
            bboxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].long()
        )
        return data_samples


@pytest.fixture
def seeker(shapes, tmp_path):
    config = Config.fromfile(toys.write_shapes_config(tmp_path / 'guard.py', shapes))
    config.model.detector = dict(type='mmengine.Squares')
    guard(config, 'objectseeker', cuts=7, masked_thr=0.4, patch=16, mode='crop')
    config.dump(tmp_path / 'seeker.py')
    return tmp_path / 'seeker.py'


def test_calibrate_chooses_both_thresholds_and_results_say_recovery(seeker, tmp_path):
    assert toys.evaluate(seeker, tmp_path / 'a')['metrics']['extra_box_rate'] == 1
    toys.run(
        'calibrate', seeker, '--ann-file', 'train.txt', '--work-dir', tmp_path,
        '--extra-box-rate', 0.6, '--clean-recall', 0.5,
    )  # fmt: skip
    chosen = Config.fromfile(tmp_path / 'guarded.py').model
    assert 0.5 < chosen.masked_thr < 0.8 < chosen.score_thr
    results = toys.evaluate(tmp_path / 'guarded.py', tmp_path / 'b', '--ann-file', 'train.txt')
    metrics, half = results['metrics'], results['breakdowns']['half_covered']['metrics']
    assert results['protocol']['guarantee'] == 'recovery'
    assert 0 < metrics['extra_box_rate'] <= 0.6 and metrics['false_alert_rate'] == 0
    assert (
        half['certified_recall'] < metrics['certified_recall'] and half['certified_recall_far'] > 0
    )
    with pytest.raises(SystemExit, match='not for objectseeker'):
        toys.run('calibrate', seeker, '--ann-file', 'train.txt', '--false-alert-rate', 0.1)
    with pytest.raises(SystemExit, match='needs no training'):
        toys.run('train', seeker)


def test_recovered_boxes_count_as_found_at_any_score(seeker, tmp_path):
    options = '--guard-options', 'score_thr=1', 'masked_thr=0.7'
    assert toys.evaluate(seeker, tmp_path, *options)['metrics']['certified_recall_far'] > 0


def test_a_half_precision_detector_does_not_round_the_recovered_boxes():
    none = torch.zeros(0, 4, dtype=torch.bfloat16)
    returned = InstanceData(bboxes=none, scores=none[:, 0], labels=none[:, 0].long())
    thin = torch.tensor([[1029.0, 5, 1035, 95]])
    assert torch.equal(
        with_boxes(returned, thin, torch.zeros(1), torch.ones(1), 'recovered').bboxes, thin
    )


def test_a_box_that_the_detector_misses_is_recovered(seeker):
    result = Inferencer(seeker, score_thr=1, masked_thr=0.7)(IMAGE)[0]
    (box,) = result['boxes']
    assert box['recovered'] and box['region_certified'] and box['box'] == [20, 20, 96, 96]
    assert not result['alert']


@pytest.mark.parametrize(('mode', 'precision'), [('crop', 'float32'), ('blank', 'bfloat16')])
def test_no_pixel_behind_a_cut_reaches_a_real_detector(plain, mode, precision):  # noqa: F811
    model = Inferencer(*plain, defense='objectseeker', mode=mode).model
    model.prepare()
    other = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    mixed = np.concatenate([other[:, :101], IMAGE[:, 101:]], 1)
    with torch.no_grad():
        clean, patched, different = (
            model.detect_in(image, torch.tensor([[101, 0, 208, 120]]), (0.77, 0.77), precision)
            for image in (IMAGE, mixed, other)
        )
    assert len(clean) and torch.equal(clean.bboxes, patched.bboxes)
    assert torch.equal(clean.scores, patched.scores)
    assert not torch.equal(clean.scores, different.scores)
    assert mode == 'blank' or clean.bboxes[:, 0].min() >= 101


def test_the_stock_api_returns_the_recovered_boxes(plain):  # noqa: F811
    from mmdet.apis import inference_detector, init_detector

    config = copy.deepcopy(plain[0])
    guard(config, 'objectseeker', cuts=1, score_thr=1, masked_thr=0)
    found = inference_detector(init_detector(config, plain[1], 'coco', 'cpu'), IMAGE).pred_instances
    assert len(found) and found.recovered.all()


def test_the_perfect_detector_is_refused():
    with pytest.raises(InputError, match='looks at pixels'):
        Inferencer('detectorguard_perfect_voc', defense='objectseeker')


class Preactivated(torch.nn.Module):
    """Uses its layers in another order than it declares them."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3)

    def forward(self, images):
        return (self.conv(self.norm(images).relu()),)


@pytest.mark.parametrize('preactivated', [False, True])
@pytest.mark.parametrize(
    ('precision', 'least', 'most'), [('bfloat16', 1e-4, 0.03), ('float32', 0, 1e-4)]
)
@torch.no_grad()
def test_the_rounded_detector_has_the_same_features(plain, preactivated, precision, least, most):  # noqa: F811
    detector = Inferencer(*plain, defense='objectseeker').model.base
    device = detector.data_preprocessor.device
    if preactivated:
        detector.backbone = Preactivated().eval().to(device)
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.5), layer.weight.uniform_(0.5, 2)
    images = torch.randn(1, 3, 64, 96, device=device)
    exact = detector.backbone(images)
    for quick, features in zip(rounded(detector, precision).backbone(images), exact, strict=True):
        assert least <= (quick - features).norm() / features.norm() < most
    assert torch.equal(detector.backbone(images)[0], exact[0])


@pytest.mark.parametrize(
    'name',
    [
        'dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py',
        'centernet/centernet_r18_8xb16-crop512-140e_coco.py',
    ],
)
@torch.no_grad()
def test_deformable_and_heatmap_detectors_run_rounded(name):
    config = read_config(f'mmdet::{name}')
    config.model.test_cfg.get('rpn', {})['max_per_img'] = 5
    config.model.test_cfg.get('rcnn', {})['score_thr'] = 0
    guard(config, 'objectseeker')
    detect_in = ImageModel(config).model.detect_in
    parts = torch.tensor([[0, 0, 100, 120], [50, 0, 208, 120]])
    assert set(detect_in(IMAGE.astype(np.float32), parts, (1, 1), 'bfloat16').part.tolist()) == {
        0,
        1,
    }


@pytest.mark.parametrize(
    ('quick', 'exact', 'returned', 'certified'),
    [
        (0.69, 0.705, True, True),
        (0.705, 0.69, True, False),
        (0.672, 0.9, True, False),  # with other rounding, float32 might not be asked
        (0.715, 0, True, True),  # and if it is asked, it takes no box away
        (0.72, 0, True, True),
        (0.6, 0.9, False, False),
    ],
)
def test_a_score_near_the_threshold_is_tried_in_float32_too(
    seeker, monkeypatch, quick, exact, returned, certified
):
    script(monkeypatch, lambda _, precision: exact if precision == 'float32' else quick)
    sample = Inferencer(seeker, score_thr=1, masked_thr=0.7, precision='bfloat16').images(IMAGE)
    assert len(sample.pred_instances) == returned
    assert sample.evidence.certify([20, 20, 96, 96])['anywhere'] == certified


def script(monkeypatch, score):
    """Each part finds one box, with the score for its number and the precision."""

    def detect(self, image, parts, scale, precision):
        numbers = torch.arange(len(parts))
        return InstanceData(
            bboxes=torch.tensor([[20.0, 20, 96, 96]]).repeat(len(parts), 1),
            scores=torch.tensor([score(n, precision) for n in range(len(parts))]).float(),
            labels=0 * numbers, part=numbers,
        )  # fmt: skip

    monkeypatch.setattr(PartDetector, '__call__', detect)


def test_a_close_score_changes_the_precision_of_no_batch_mate(seeker, monkeypatch):
    scores = {'bfloat16': [0.9, 0.69, 0.5, 0.705], 'float32': [0.1, 0.8, 0.9, 0.6]}
    script(monkeypatch, lambda number, precision: scores[precision][number])
    model = Inferencer(seeker, masked_thr=0.7, precision='bfloat16').model
    found = InstanceData.cat(
        list(model._behind(model.detect_in, IMAGE, torch.arange(16).view(4, 4), (1, 1)))
    )
    assert found.scores.tolist() == pytest.approx([0.9, 0.705, 0.8])
    assert found.kept[:, 0].tolist() == [0, 12, 4]


PARTS = torch.tensor([[101, 0, 208, 120], [0, 0, 150, 120], [0, 30, 208, 120]])
ONE_STAGE = {
    'ATSSHead': 'atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py',
    'DETRHead': 'detr/detr_r18_8xb2-500e_coco.py',
    'FCOSHead': 'fcos/fcos_r18_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py',
    'GFLHead': 'gfl/gfl_r50_fpn_1x_coco.py',
    'RetinaHead': 'retinanet/retinanet_r18_fpn_1x_coco.py',
    'RTMDetSepBNHead': 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'YOLOV3Head': 'yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py',
    'YOLOXHead': 'yolox/yolox_nano_8xb8-300e_coco.py',
}


@pytest.fixture
def batching(monkeypatch):
    """Parts share a batch, as on a GPU."""
    monkeypatch.setitem(BATCH_PIXELS, 'cpu', 10**7)

    def build(name):
        config = read_config(f'mmdet::{name}')
        config.model.test_cfg.update(score_thr=0, conf_thr=0, nms_pre=20)
        for step in config.test_dataloader.dataset.pipeline:
            if step.type == 'Pad' and 'size' in step:
                step.size = 96, 96
        guard(config, 'objectseeker')
        return ImageModel(config).model.detect_in

    return build


@pytest.mark.parametrize('head', BATCHED_HEADS)
@torch.no_grad()
def test_batch_mates_change_no_bit_of_a_part(batching, head):
    detect_in = batching(ONE_STAGE[head])
    assert type(detect_in.detector.bbox_head).__name__ == head
    image, scale = IMAGE.astype(np.float32), (0.3, 0.3)
    (batch,) = detect_in.batches(image, PARTS, scale)

    def first(parts, precision, hidden=None):
        patched = image.copy()
        if hidden is not None:
            patched[:, :101] = hidden
        found = detect_in(patched, parts, scale, precision)
        return torch.column_stack([found.scores, found.bboxes])[found.part == 0]

    for precision in ('bfloat16', 'float32'):
        clean = first(batch, precision)
        assert len(clean)
        assert all(torch.equal(first(batch, precision, value), clean) for value in (255, np.nan))
    assert torch.allclose(first(batch[:1], 'float32')[:5, 0], clean[:5, 0], 0, 1e-5)


@pytest.mark.parametrize('cause', ['crop', 'batch statistics', 'an unknown layer', 'a RoI head'])
def test_parts_that_could_affect_one_another_run_alone(batching, cause):
    detect_in = batching(ONE_STAGE['YOLOXHead'])
    if cause == 'crop':
        detect_in.mode = cause
    elif cause == 'a RoI head':
        detect_in = batching('faster_rcnn/faster-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py')
    else:
        norm = torch.nn.BatchNorm2d(3, track_running_stats=False)
        detect_in.detector.backbone.extra = (norm if 'batch' in cause else Preactivated()).eval()
    assert len(detect_in.batches(IMAGE, PARTS, (1, 1))) == len(PARTS)
