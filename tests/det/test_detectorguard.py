import copy

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from mmpatchcert import Inferencer, InputError, guard
from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.inference import ImageModel
from tests import toys

BOX = (20, 20, 96, 96)
IMAGE = np.array(toys.picture([('red', BOX)]))[..., ::-1].copy()
DETECTORS = {
    'one-stage': ('retinanet/retinanet_r18_fpn_1x_coco.py', {'bbox_head.num_classes': 2}),
    'two-stage': (
        'pascal_voc/faster-rcnn_r50_fpn_1x_voc0712.py',
        {'roi_head.bbox_head.num_classes': 2, 'backbone.depth': 18, 'neck.in_channels': [64, 128, 256, 512],
         'test_cfg.rpn.max_per_img': 20},
    ),
    'transformer': (
        'detr/detr_r18_8xb2-500e_coco.py',
        {'bbox_head.num_classes': 2, 'encoder.num_layers': 1, 'decoder.num_layers': 1},
    ),
}  # fmt: skip


@pytest.fixture(scope='module', params=DETECTORS)
def plain(request, tmp_path_factory):
    """A toolbox config for two classes, and a checkpoint of random weights."""
    name, changes = DETECTORS[request.param]
    config = read_config(f'mmdet::{name}')
    config.merge_from_dict({f'model.{key}': value for key, value in changes.items()})
    config.test_dataloader.dataset.metainfo = {'classes': ('blue', 'red')}
    for step in config.test_dataloader.dataset.pipeline:
        step.update({key: (160, 160) for key in ('scale', 'size') if key in step})
    init_default_scope('mmdet')
    torch.manual_seed(0)
    checkpoint = tmp_path_factory.mktemp('plain') / 'random.pth'
    weights = MODELS.build(copy.deepcopy(config.model)).state_dict()
    torch.save(
        {'state_dict': weights, 'meta': {'dataset_meta': {'classes': ('blue', 'red')}}}, checkpoint
    )
    return config, str(checkpoint)


def guarded(plain, trained, **settings):
    config = copy.deepcopy(plain[0])
    guard(config, objectness=str(trained.with_name('objectness.safetensors')), **settings)
    return config


def test_base_boxes_are_the_detectors_and_an_alert_survives_the_stock_apis(plain, trained):
    from mmdet.apis import DetInferencer, inference_detector, init_detector

    expected = inference_detector(
        init_detector(copy.deepcopy(plain[0]), plain[1], 'coco', 'cpu'), IMAGE
    )
    config = guarded(plain, trained, score_thr=1)  # so the detector misses the object
    result = inference_detector(
        init_detector(copy.deepcopy(config), plain[1], 'coco', 'cpu'), IMAGE
    )
    assert len(expected.pred_instances)
    for field, value in expected.pred_instances.items():
        assert torch.equal(result.base_instances[field], value)
    assert result.alert and result.pred_instances.flagged.tolist() == [True]

    seen = DetInferencer(config, plain[1], 'cpu', show_progress=False)(IMAGE)['predictions'][0]
    assert (seen['labels'], seen['scores']) == ([1], [1])
    assert seen['bboxes'][0] == pytest.approx(BOX, abs=16)


def test_weights_load_whole_or_not_at_all(plain, trained, tmp_path):
    model = ImageModel(guarded(plain, trained))
    with pytest.raises(InputError, match='detector has no weights'):
        model(IMAGE)
    weights = torch.load(plain[1])['state_dict']
    first = next(iter(weights))
    for broken, message in (
        ({name: value for name, value in weights.items() if name != first}, f'lacks {first}'),
        ({**weights, 'extra.weight': torch.ones(1)}, 'extra.weight'),
        ({**weights, first: torch.ones(3)}, 'size mismatch'),
    ):
        with pytest.raises(InputError, match=message):
            model.model.load_state_dict(broken, strict=False)
        with pytest.raises(InputError, match='no weights'):
            model(IMAGE)
    model.model.load_state_dict(weights)
    twin = ImageModel(guarded(plain, trained))
    twin.model.load_state_dict(model.model.state_dict())
    assert torch.equal(twin(IMAGE).base_instances.scores, model(IMAGE).base_instances.scores)


@MODELS.register_module()
class Scripted(BaseModel):
    """Returns the boxes that it is told to."""

    def __init__(self, boxes, scores):
        super().__init__()
        self.found = dict(
            bboxes=torch.tensor(boxes).float().view(-1, 4), scores=torch.tensor(scores).float()
        )

    def forward(self, inputs, data_samples, mode):
        labels = torch.zeros(len(self.found['scores']), dtype=torch.long)
        data_samples[0].pred_instances = InstanceData(**self.found, labels=labels)
        return data_samples


def scripted(trained, boxes=(), scores=(), **settings):
    config = Config.fromfile(trained)
    config.model.detector = dict(type='mmengine.Scripted', boxes=list(boxes), scores=list(scores))
    return Inferencer(config, **settings)


@pytest.mark.parametrize(
    ('box', 'score', 'alert'),
    [(BOX, 0.9, False), (BOX, 0.06, True), ((120, 20, 200, 96), 0.9, True),
     ((20, 20, np.inf, 96), 0.9, True), (BOX, np.nan, True), ((96, 96, 20, 20), 0.9, True)],
)  # fmt: skip
def test_only_a_sound_returned_box_explains(trained, box, score, alert):
    result = scripted(trained, [box], [score])(IMAGE)[0]
    assert result['alert'] == alert == any(item['flagged'] for item in result['boxes'])
    assert any(item['region_certified'] for item in result['boxes']) != alert


@pytest.mark.parametrize(('frame', 'side'), [('input', 14), ('source', 32)])
def test_no_real_patch_hides_a_certified_region(trained, frame, side):
    assert scripted(trained, [BOX], [1], frame=frame)(IMAGE)[0]['boxes'][0]['region_certified']
    outside = [(0, 0, 20, 120), (96, 0, 208, 120), (0, 0, 208, 20), (0, 96, 208, 120)]
    attacked = scripted(trained, outside, [1] * 4, frame=frame)
    for y, x in np.random.default_rng(0).integers(10, 88, (15, 2)):
        patched = IMAGE.copy()
        patched[y : y + side, x : x + side] = 120
        assert attacked(patched)[0]['alert']
    assert not attacked(np.full_like(IMAGE, 120))[0]['alert']


def test_a_patch_in_source_pixels_is_judged_in_those(trained):
    def certified(frame):
        return scripted(trained, [BOX], [1], patch=76, frame=frame)(IMAGE)[0]['boxes'][0][
            'region_certified'
        ]

    assert certified('input') and not certified('source')  # the input is twice as large


def test_classes_are_matched_by_name(trained):
    only_blue = scripted(trained, classes=['Blue', 'forklift'])
    assert only_blue.model.known_labels == [0]
    red, blue = (
        only_blue.model.observe(image)[0].objectness.max() for image in (IMAGE, IMAGE[..., ::-1])
    )
    assert red < blue and red < scripted(trained).model.observe(IMAGE)[0].objectness.max()
    assert 'another class set' in only_blue.model.protocol()['notes'][0]
    with pytest.raises(InputError, match='None of the detector.s classes'):
        scripted(trained, classes=['forklift'])
