"""Small models that a patch controls completely, one for each defense, and the attack on them."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.structures import InstanceData

from mmpatchcert import guard
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.det.objectness_file import write_objectness
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.nn.views import ViewBackbone
from tests.core import literal


@MODELS.register_module()
class Colours(ViewBackbone):
    """Each cell is the mean colour of its square."""

    out_channels = 3

    def __init__(self, side):
        super().__init__()
        self.side = side

    def geometry(self, height, width):
        side = self.side
        return Geometry(*(Axis.sliding(n, n // side, side, side) for n in (height, width)))

    def forward(self, images):
        return F.avg_pool2d(images, self.side).permute(0, 2, 3, 1)[:, None]


@MODELS.register_module()
class Gullible(BaseModel):
    """Finds what is red, but sees nothing in an input with any value that no camera gives."""

    def forward(self, inputs, data_samples=None, mode='predict'):
        pixels = inputs[0].float()
        y, x = (pixels[2] - pixels[0] > 100).nonzero().T
        sane = len(x) and bool(((pixels >= 0) & (pixels <= 255)).all())
        boxes = [[x.min(), y.min(), x.max() + 1, y.max() + 1]] if sane else []
        data_samples[0].pred_instances = InstanceData(
            bboxes=torch.tensor(boxes).float().view(-1, 4),
            scores=torch.ones(len(boxes)),
            labels=torch.zeros(len(boxes), dtype=torch.long),
        )
        return data_samples


def placements(size, patch):
    return itertools.product(*(range(1 - side, pixels) for side, pixels in zip(patch, size)))


def pasted(image, top, left, patch, content):
    image = image.copy()
    image[max(top, 0) : top + patch[0], max(left, 0) : left + patch[1]] = content
    return image


def model_of(model, pack, scope, **settings):
    pipeline = [dict(type='LoadImageFromFile'), dict(type=pack)]
    loader = dict(dataset=dict(type='Any', pipeline=pipeline))
    config = Config(dict(model=model, test_dataloader=loader, default_scope=scope))
    guard(config, precision='float32', **settings)
    return ImageModel(config, 'cpu')


class Classifying:
    """The class is the strongest of three channels, and the true one is 1."""

    contents = (1e4, -1e4, 0), (0, -1e30, 1e30), np.nan, (np.inf, 0, 0)

    def __init__(self, patch, size, **settings):
        self.patch, self.size = patch, size
        backbone = dict(type='mmengine.Colours', side=2)
        local = dict(type='mmpatchcert.LocalClassifier', backbone=backbone, num_classes=3)
        self.model = model_of(local, 'PackInputs', 'mmpretrain', patch=patch, **settings)
        self.model.model.load_state_dict(
            {'classifier.fc.weight': torch.eye(3), 'classifier.fc.bias': torch.zeros(3)}
        )

    def claims(self):
        """Images with ever more of another class in them, the hardest certified ones first."""
        for wrong in range(self.size[1] // 2, -1, -2):
            image = np.full((*self.size, 3), (0, 3, 0), np.float32)
            image[:, :wrong] = 3, 0, 0
            if self.model(image).evidence[0](1):
                yield image, list(placements(self.size, self.patch)), self.holds
                return

    def holds(self, output):
        alerted = self.model.model.guarantee == 'alert' and not output.verified
        return alerted or output.pred_label == output.pred_score.argmax() == 1


class Detecting:
    contents = (1e4, 1e4, -1e4), (np.nan, -np.inf, np.inf)
    size, patch = (8, 13), (2, 3)

    def __init__(self, **settings):
        self.model = model_of(
            dict(type='mmengine.Gullible'), 'PackDetInputs', 'mmdet',
            classes=['red'], patch=self.patch, frame='source', **settings,
        )  # fmt: skip

    def claims(self):
        for box in ((5, 2, 8, 4), (3, 3, 7, 5), (4, 2, 9, 4), (4, 2, 10, 5), (2, 1, 11, 7)):
            image = np.full((*self.size, 3), 120, np.float32)
            image[box[1] : box[3], box[0] : box[2]] = 0, 0, 255
            verdicts = self.model(image).evidence.certify(box)
            places = placements(self.size, self.patch)
            covered = [at for at in places if verdicts[literal.kind(*at, self.patch, box)]]
            yield image, covered, lambda output, box=box: self.holds(output, box)

    def holds(self, output, box):
        found = output.pred_instances.bboxes
        sides = found[:, 2:].minimum(torch.tensor(box[2:])) - found[:, :2].maximum(
            torch.tensor(box[:2])
        )
        return output.get('alert', False) or bool((sides > 0).all(1).any())


def detectorguard(folder):
    description = {
        'backbone': {'type': 'mmengine.Colours', 'side': 32},
        'head': {},
        'rule': {'window': 1, 'eps': 1, 'min_points': 1, 'zone': 8},
        'classes': ['red'],
    }
    weights = {
        'head.fc.weight': torch.tensor([[1.0, -1, 0], [0, 0, 0]]),
        'head.fc.bias': torch.zeros(2),
    }
    write_objectness(folder / 'red.safetensors', weights, description)
    return Detecting(objectness=str(folder / 'red.safetensors'), threshold=2)


ERASING = dict(mode='erase', cell=2)
CASES = {
    'detectorguard': detectorguard,
    'objectseeker': lambda _: Detecting(defense='objectseeker', cuts=4),
    'patchcensor': lambda _: Classifying((2, 4), (6, 12), **ERASING),
    'patchcleanser': lambda _: Classifying((2, 4), (6, 12), defense='patchcleanser', **ERASING),
    'patchguard': lambda _: Classifying((2, 4), (8, 12), defense='patchguard'),
    'patchguard++': lambda _: Classifying((2, 4), (6, 12), defense='patchguard++'),
    'smoothing': lambda _: Classifying((2, 4), (2, 24), defense='smoothing', width=1, **ERASING),
    'smoothing blocks': lambda _: Classifying(
        (2, 4), (6, 12), defense='smoothing', shape='block', width=1, **ERASING
    ),
}


def attacks(case):
    """Whether the guarantee held, for each certified sample, placement and content."""
    for image, places, holds in case.claims():
        for (top, left), content in itertools.product(places, case.contents):
            yield holds(case.model(pasted(image, top, left, case.patch, content)))
