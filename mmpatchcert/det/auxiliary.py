"""The auxiliary classifier of the paper's Algorithm 3, which weeds out boxes that a patch makes up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.registry import MODELS
from mmengine.structures import InstanceData

from mmpatchcert.det.classes import ClassIndex
from mmpatchcert.engine.checkpoints import read_weights
from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.configs import datasets
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.engine.wrapper import GuardedModel, load_whole, weights_hash
from mmpatchcert.errors import InputError

CROP_SIDE = 256  # each box is stretched to a square, as a classifier's pipeline fails on slivers


class Auxiliary:
    """Gives each box the class that a classifier sees in it. A class that the detector lacks is
    background, and such boxes are dropped.

    Args:
        config: Of an MMPretrain classifier, plain or defended.
        classes: The name of each of its labels. By default those that its data set's config states.
    """

    def __init__(
        self, detector_classes: Sequence[str], config: str = '', checkpoint: str | None = None,
        classes: Sequence[str] | None = None, **unknown: Any,
    ) -> None:  # fmt: skip
        if unknown or not config:
            raise InputError("auxiliary takes a classifier's config, checkpoint and classes.")
        loaded = read_config(config)
        data: Any = next(datasets(loaded, 'test'), {})
        names = classes or data.get('classes') or (data.get('metainfo') or {}).get('classes')
        self.labels = list(map(ClassIndex(detector_classes).get, names or ()))
        if all(label is None for label in self.labels):
            raise InputError(
                "None of the auxiliary classifier's classes is among the detector's. Name its labels, "
                'in their order, with auxiliary=dict(..., classes=[...]).'
            )
        with MODELS.switch_scope_and_registry('mmpretrain'):
            self.classifier = ImageModel(loaded)
        model: Any = self.classifier.model
        if isinstance(model, GuardedModel):
            model.checkpoint = checkpoint or model.checkpoint
            model.prepare()
        elif checkpoint := checkpoint or loaded.get('load_from'):
            load_whole(model, read_weights(checkpoint), 'auxiliary classifier')
        else:
            raise InputError('The auxiliary classifier has no weights; give it a checkpoint.')

    def protocol(self) -> dict[str, Any]:
        return {'weights_hash': weights_hash(self.classifier.model), 'labels': self.labels}

    def _label(self, image: np.ndarray, box: Sequence[float]) -> int | None:
        if not all(map(math.isfinite, box)):
            return None
        left, top = (max(math.floor(end), 0) for end in box[:2])
        right, bottom = (max(math.ceil(end), 0) for end in box[2:])
        crop = image[top:bottom, left:right]
        if not crop.size:
            return None
        square = mmcv.imresize(crop.astype(np.uint8), (CROP_SIDE, CROP_SIDE))
        scores = self.classifier(square).pred_score
        if len(scores) != len(self.labels):
            raise InputError(
                f'The auxiliary classifier has {len(scores)} labels, but {len(self.labels)} are named.'
            )
        return self.labels[int(scores.argmax())] if scores.isfinite().all() else None

    @torch.no_grad()
    def __call__(self, image: np.ndarray, found: InstanceData) -> InstanceData:
        if self.classifier.model.data_preprocessor.device != found.bboxes.device:
            self.classifier.model.to(found.bboxes.device)
        labels = [self._label(image, box) for box in found.bboxes.tolist()]
        kept = found[found.labels.new_tensor([label is not None for label in labels]).bool()]
        kept.labels = found.labels.new_tensor([label for label in labels if label is not None])
        return kept
