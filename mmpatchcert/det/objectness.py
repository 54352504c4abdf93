"""The objectness predictor: a local backbone, a head, and the rule that its threshold belongs to."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmpatchcert.core.aggregation import Aggregation
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.detectorguard import AlertRule
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.placements import Placements
from mmpatchcert.core.threat import ThreatModel
from mmpatchcert.det.head import ObjectnessHead
from mmpatchcert.engine.backbones import build_backbone
from mmpatchcert.engine.configs import type_name
from mmpatchcert.errors import InputError
from mmpatchcert.nn.frame import INPUT_SIZE, to_input
from mmpatchcert.nn.precision import resolve_precision, stated_precision
from mmpatchcert.nn.tiled_vit import DINOV2_SMALL
from mmpatchcert.nn.views import check_locality

# By how much a cell's objectness must clear the threshold to count towards a certificate.
MARGINS = {'float32': 0.01, 'bfloat16': 0.1}

# What a backbone gets unless its weights or its config say otherwise.
_PAPER: dict[str, dict] = {
    'head': {'hidden': 0, 'evidence': 'per_class', 'smooth': False},
    'rule': {'window': 8, 'masking': False, 'eps': 3, 'min_points': 24, 'zone': 16.5},
}
_TILED: dict[str, dict] = {
    'head': {'hidden': 768, 'evidence': 'any_class', 'smooth': True},
    'rule': {'window': 1, 'masking': False, 'eps': 1.5, 'min_points': 2, 'zone': 16},
}


def describe(stored: Mapping[str, Any], **stated: Mapping[str, Any] | None) -> dict[str, Any]:
    """A predictor's ``backbone``, ``head`` and ``rule``: what a config states over what a file stores."""
    backbone = {**stored.get('backbone', {}), **(stated.get('backbone') or {})}
    backbone = {key: value for key, value in backbone.items() if key not in ('init_cfg', '_scope_')}
    backbone.setdefault('type', 'mmpatchcert.TiledViT')
    trained = {'model': DINOV2_SMALL, 'pretrained': True, **stored.get('backbone', {})}
    for key in ('type', 'model', 'pretrained') if stored else ():
        if backbone.get(key, trained[key]) != trained[key]:
            raise InputError(
                f'The objectness weights are for a backbone with {key}={trained[key]!r}, but the '
                f'config asks for {backbone[key]!r}.'
            )
    usual = _TILED if type_name(backbone) == 'TiledViT' else _PAPER
    parts = {
        k: {**usual[k], **stored.get(k, {}), **(stated.get(k) or {})} for k in ('head', 'rule')
    }
    for part, values in parts.items():
        if unknown := values.keys() - usual[part].keys():
            raise InputError(
                f'{part} has no setting {min(unknown)!r}; it has {", ".join(usual[part])}.'
            )
    return json.loads(json.dumps({'backbone': backbone, **parts}))


class ObjectnessPredictor(BaseModel):
    """
    Args:
        description: As ``describe`` gives it.
        input_size: The long side, in pixels, to which every image is resized.
    """

    def __init__(
        self, description: Mapping[str, Any], classes: Sequence[str], input_size: int = INPUT_SIZE,
        precision: str = 'auto',
    ) -> None:  # fmt: skip
        super().__init__()
        resolve_precision(precision, torch.device('cpu'))
        self.description = dict(description)
        self.classes = tuple(classes)
        self.input_size = input_size
        self.backbone = build_backbone(description['backbone'])
        if self.backbone.precision:
            self.backbone.precision = precision
        self.head = ObjectnessHead(self.backbone.out_channels, len(classes), **description['head'])
        self._probed = False

    @property
    def device(self) -> torch.device:
        return self.head.fc.weight.device

    @property
    def precision(self) -> str:
        return resolve_precision(self.backbone.precision or 'float32', self.device)

    @property
    def margin(self) -> float:
        return MARGINS[self.precision]

    def rule(self, threat: ThreatModel, threshold: float, **changes: Any) -> AlertRule:
        """Robust masking's mask is as large as the block of cells that the patch can corrupt."""
        settings = self.description['rule'] | changes
        square = self.backbone.geometry(self.input_size, self.input_size)
        placements = Placements.on(square, threat.size)
        hit = [axis.corrupted.sum(-1) for axis in (placements.rows, placements.cols)]
        blinds = [
            axis.corrupted.flatten(1).all(1).any() for axis in (placements.rows, placements.cols)
        ]
        if threat.frame == 'input' and (max(threat.size) > self.input_size or all(blinds)):
            raise InputError(
                f'A {threat} patch does not fit the {self.input_size} px input, or can corrupt every '
                'cell of it, so nothing could be certified. Choose a smaller patch.'
            )
        mask = (int(hit[0].max()), int(hit[1].max())) if settings['masking'] else None
        return AlertRule(
            Aggregation(settings['window'], mask),
            ClusterRule(settings['eps'], settings['min_points']),
            threshold,
            settings['zone'],
            self.margin,
        )

    def train(self, mode: bool = True) -> ObjectnessPredictor:
        self._probed = False
        return super().train(mode)

    def local_logits(self, image: np.ndarray | Tensor) -> tuple[Tensor, Geometry]:
        """``[views, classes + 1, H, W]`` on the CPU, for a BGR image of any size."""
        with stated_precision(self.device):
            if not self._probed:
                check_locality(self.backbone, (126, 140), self.device)
                self._probed = True
            pixels = to_input(image, self.input_size).to(self.device)
            logits = self.head(self.backbone(pixels[None])[0])
        return logits.permute(0, 3, 1, 2).cpu(), self.backbone.geometry(*pixels.shape[1:])

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = 'loss') -> Any:
        """The paper's loss on a list of equal-sized images, and their ``boxes`` and ``labels``."""
        logits = self.head(self.backbone(torch.stack(inputs)))
        geometry = self.backbone.geometry(*inputs[0].shape[1:])
        truth = zip(logits, data_samples['boxes'], data_samples['labels'])
        losses = [self.head.region_loss(cells, geometry, *objects) for cells, *objects in truth]
        return {'loss': torch.stack(losses).mean()}
