"""The base of every defended detector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.core.threat import PatchSize, ThreatModel
from mmpatchcert.det.classes import resolve_classes
from mmpatchcert.det.detr_weights import from_hub_detr
from mmpatchcert.engine.wrapper import GuardedModel, build_base
from mmpatchcert.errors import InputError
from mmpatchcert.nn.frame import INPUT_SIZE


def _check_class_count(detector: torch.nn.Module, classes: Sequence[str]) -> None:
    head = getattr(getattr(detector, 'roi_head', detector), 'bbox_head', None)
    count = getattr(head, 'num_classes', len(classes))
    if count != len(classes) and type(detector).__name__ != 'RPN':
        raise InputError(
            f'The detector has {count} classes, but the config names {len(classes)}. State its '
            'classes, in the order of its labels, with --classes or guard(_base_, classes=[...]).'
        )


def finite(found: InstanceData | Mapping[str, Tensor]) -> Tensor:
    return found['bboxes'].isfinite().all(1) & found['scores'].isfinite()


def with_boxes(
    returned: InstanceData, boxes: Tensor, labels: Tensor, scores: Tensor, mark: str
) -> InstanceData:
    """Put a defense's own boxes before the detector's. The field ``mark`` tells them apart."""
    # Under autocast these may be half precision, which would round the defense's boxes too.
    returned.bboxes, returned.scores = returned.bboxes.float(), returned.scores.float()
    returned[mark] = torch.zeros_like(returned.scores, dtype=torch.bool)
    if not len(boxes):
        return returned
    fields = {k: v for k, v in returned.items() if isinstance(v, Tensor)}
    extra = {name: value.new_zeros(len(boxes), *value.shape[1:]) for name, value in fields.items()}
    for name, values in (('bboxes', boxes), ('labels', labels), ('scores', scores)):
        extra[name] = values.to(fields[name])
    extra[mark].fill_(True)
    for mask, (x1, y1, x2, y2) in zip(extra.get('masks', ()), boxes.tolist()):
        mask[int(y1) : round(y2), int(x1) : round(x2)] = 1
    return InstanceData(**{name: torch.cat([extra[name], fields[name]]) for name in fields})


class GuardedDetector(GuardedModel):
    """Each prediction gains ``base_instances`` (all that the detector found) and ``evidence``.

    Args:
        classes: The detector's class names, or the config of a data set that has them.
        score_thr: The one score threshold of the base boxes. A later cut would void the certificate.
    """

    base_name = 'detector'

    def __init__(
        self,
        detector: Mapping[str, Any],
        classes: Sequence[str] | Mapping[str, Any],
        *,
        patch: PatchSize = 32,
        patch_count: int = 1,
        frame: str = 'input',
        checkpoint: str | None = None,
        score_thr: float = 0.3,
        precision: str = 'auto',
        data_preprocessor: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        threat = ThreatModel.of(patch, frame, patch_count)
        if not 0 <= score_thr <= 1:
            raise InputError(f'score_thr must be from 0 to 1; got {score_thr}.')
        base = build_base('mmdet', detector, data_preprocessor)
        if type(getattr(base, 'bbox_head', None)).__name__ == 'SSDHead':
            base.bbox_head.loss_cls = None  # MMDetection 3.3 reads it to predict, but never sets it
        super().__init__(base, checkpoint, unknown)
        self.threat, self.score_thr, self.precision = threat, score_thr, precision
        self.classes = resolve_classes(classes)
        _check_class_count(base, self.classes)
        self._dataset_meta: dict[str, Any] = {}

    def defend(self, image: np.ndarray, output: Any) -> None:
        """Give the base detector's ``output`` for a BGR image its defended ``pred_instances``."""
        raise NotImplementedError

    @property
    def dataset_meta(self) -> dict[str, Any]:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: Mapping[str, Any]) -> None:
        # The toolbox guesses COCO's names when a checkpoint has none.
        self._dataset_meta = {**meta, 'classes': self.classes}

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_hub_detr(weights)

    def confident(self, found: InstanceData) -> InstanceData:
        return found[finite(found) & (found.scores.double() >= self.score_thr)]

    def predict_one(self, data: dict[str, Any]) -> Any:
        sample: Any = (data['data_samples'] or [None])[0]
        source = {} if sample is None else sample.pop('source', {})
        image = source.pop('image', None)
        if image is None or image.shape[:2] != tuple(sample.get('ori_shape', image.shape))[:2]:
            raise InputError(
                f'{type(self).__name__} got no source image. Use the test pipeline that guard() made; it '
                "holds mmpatchcert.KeepSource straight after the loader, and 'source' among the meta_keys."
            )
        sample.set_metainfo(source)
        seconds: dict[str, float] = {}
        with self.timed(seconds, 'base'):
            output = self.base.test_step(data)[0]
        if 'bboxes' not in output.get('pred_instances', ()):
            raise InputError(f'{type(self.base).__name__} cannot be guarded: it returns no boxes.')
        output.base_instances = output.pred_instances
        with self.timed(seconds, 'defense'):
            self.defend(image, output)
        output.set_metainfo({'score_thr': self.score_thr, 'seconds': seconds})
        return output

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            **self.threat.protocol(),
            'input_size': INPUT_SIZE,
            'score_thr': self.score_thr,
        }
