"""DetectorGuard around any single-image box detector."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.core.detectorguard import Evidence
from mmpatchcert.core.threat import PatchSize, ThreatModel
from mmpatchcert.det import alerts
from mmpatchcert.det.classes import ClassIndex, canonical, resolve_classes
from mmpatchcert.det.detr_weights import from_hub_detr
from mmpatchcert.det.objectness import ObjectnessPredictor, describe
from mmpatchcert.det.objectness_file import objectness_source, read_objectness
from mmpatchcert.engine.wrapper import GuardedModel, build_base, load_whole
from mmpatchcert.errors import InputError
from mmpatchcert.registry import MODELS


def _check_class_count(detector: torch.nn.Module, classes: Sequence[str]) -> None:
    head = getattr(getattr(detector, 'roi_head', detector), 'bbox_head', None)
    count = getattr(head, 'num_classes', len(classes))
    if count != len(classes) and type(detector).__name__ != 'RPN':
        raise InputError(
            f'The detector has {count} classes, but the config names {len(classes)}. State its '
            'classes, in the order of its labels, with --classes or guard(_base_, classes=[...]).'
        )


@MODELS.register_module()
class DetectorGuard(GuardedModel):
    """Each prediction gains ``alert``, ``base_instances`` (all that the detector found) and
    ``evidence``. ``pred_instances`` holds the base boxes that reach ``score_thr``, and on an alert a
    ``flagged`` box around each unexplained region.

    Args:
        classes: The detector's class names, or the config of a data set that has them.
        objectness: A preset or a file. With neither, the default preset, unless ``backbone`` names
            a type, which then awaits training.
        backbone, head, rule: Override what the objectness weights store.
        threshold: Overrides the objectness threshold that was calibrated for those weights.
        score_thr: The one score threshold: exactly the boxes that reach it are returned and explain.
    """

    defense, guarantee, base_name = 'detectorguard', 'alert', 'detector'

    def __init__(
        self,
        detector: Mapping[str, Any],
        classes: Sequence[str] | Mapping[str, Any],
        *,
        patch: PatchSize = 32,
        frame: str = 'input',
        checkpoint: str | None = None,
        score_thr: float = 0.3,
        objectness: str | None = None,
        backbone: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        rule: Mapping[str, Any] | None = None,
        threshold: float | None = None,
        precision: str = 'auto',
        data_preprocessor: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        threat = ThreatModel.of(patch, frame)
        if not 0 <= score_thr <= 1:
            raise InputError(f'score_thr must be from 0 to 1; got {score_thr}.')
        base = build_base('mmdet', detector, data_preprocessor)
        super().__init__(base, checkpoint, unknown)
        self.threat, self.score_thr, self.precision = threat, score_thr, precision
        self.classes = resolve_classes(classes)
        _check_class_count(base, self.classes)
        self._dataset_meta: dict[str, Any] = {}

        self.objectness = objectness_source(objectness, backbone)
        weights, self.stored = read_objectness(self.objectness) if self.objectness else ({}, {})
        description = describe(self.stored, backbone=backbone, head=head, rule=rule)
        head_classes = self.stored.get('classes', self.classes)
        self.predictor = ObjectnessPredictor(description, head_classes, precision=precision)
        if self.objectness:
            load_whole(self.predictor, weights, 'objectness predictor')
        labels = self._match(head_classes)
        self.foreground = torch.tensor([label is not None for label in labels] + [False])
        self.known_labels = [label for label in labels if label is not None]

        calibrated = self.stored.get('calibration', {}).get('threshold')
        self.threshold = calibrated if threshold is None else float(threshold)
        self.rule = self.predictor.rule(threat, self.threshold or 0.0)

    def _match(self, head_classes: Sequence[str]) -> list[int | None]:
        """The detector's label for each class of the head."""
        labels = list(map(ClassIndex(self.classes).get, head_classes))
        if all(label is None for label in labels):
            raise InputError(
                f"None of the detector's classes ({', '.join(self.classes[:10])}) is known to the "
                f'objectness head ({", ".join(head_classes)}). Train one with "mmpatchcert fit".'
            )
        return labels

    @property
    def dataset_meta(self) -> dict[str, Any]:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: Mapping[str, Any]) -> None:
        # The toolbox guesses COCO's names when a checkpoint has none.
        self._dataset_meta = {**meta, 'classes': self.classes}

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_hub_detr(weights)

    def prepare(self) -> None:
        if not self.objectness or self.threshold is None:
            raise InputError(
                'The objectness predictor of this config has no weights or no threshold. Make them '
                'with "mmpatchcert train CONFIG", and name the file with --objectness.'
            )
        self.load_base()

    def observe(self, image: np.ndarray | Tensor, finite: bool = True) -> tuple[Evidence, Tensor]:
        """The evidence in a BGR image, and the local logits that it comes from."""
        logits, geometry = self.predictor.local_logits(image)
        values = self.predictor.head.evidence(logits, self.foreground, geometry)
        rule = dataclasses.replace(self.rule, margin=self.predictor.margin)
        size, finite = (image.shape[0], image.shape[1]), finite and bool(logits.isfinite().all())
        return Evidence(values, geometry, size, rule, self.threat, finite), logits

    def predict_one(self, data: dict[str, Any]) -> Any:
        sample: Any = (data['data_samples'] or [None])[0]
        source = {} if sample is None else sample.pop('source', {})
        image = source.pop('image', None)
        if image is None or image.shape[:2] != tuple(sample.get('ori_shape', image.shape))[:2]:
            raise InputError(
                'DetectorGuard got no source image. Use the test pipeline that guard() made; it holds '
                "mmpatchcert.KeepSource straight after the loader, and 'source' among the meta_keys."
            )
        sample.set_metainfo(source)
        seconds: dict[str, float] = {}
        with self.timed(seconds, 'base'):
            output = self.base.test_step(data)[0]
        if 'bboxes' not in output.get('pred_instances', ()):
            raise InputError(f'{type(self.base).__name__} cannot be guarded: it returns no boxes.')
        with self.timed(seconds, 'defense'):
            found = output.pred_instances
            finite = bool(found.bboxes.isfinite().all() and found.scores.isfinite().all())
            evidence, logits = self.observe(image, finite)
            output.pred_instances = self.match(found, evidence, logits)
        output.base_instances, output.evidence = found, evidence
        output.alert = bool(output.pred_instances.flagged.any())
        output.set_metainfo(
            {'score_thr': self.score_thr, 'known_labels': self.known_labels, 'seconds': seconds}
        )
        return output

    def match(self, found: InstanceData, evidence: Evidence, logits: Tensor) -> InstanceData:
        """Algorithm 1's matcher: the boxes to return, given all that the detector found."""
        sound = found.bboxes.isfinite().all(1) & found.scores.isfinite()
        returned = found[sound & (found.scores.double() >= self.score_thr)]
        boxes = returned.bboxes.cpu()
        regions = alerts.unexplained_regions(evidence, boxes) if evidence.alert(boxes) else []
        votes = logits[:, self.foreground].nan_to_num(0).amax(0)
        return alerts.with_flagged(
            returned,
            [alerts.region_box(evidence, region) for region in regions],
            [self.known_labels[int(votes[:, region].sum(1).argmax())] for region in regions],
        )

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            'patch': list(self.threat.size),
            'frame': self.threat.frame,
            'input_size': self.predictor.input_size,
            'score_thr': self.score_thr,
            'backbone': self.predictor.description['backbone'],
            'rule': {**self.predictor.description['rule'], 'threshold': self.threshold},
            'precision': self.predictor.precision,
            'margin': self.predictor.margin,
        }

    def notes(self) -> list[str]:
        used = {canonical(self.classes[label]) for label in self.known_labels}
        calibration = self.stored.get('calibration')
        notes = []
        if self.stored.get('training', {}).get('labels') == 'model-labelled':
            notes.append('The objectness head was trained on model-labelled images.')
        if not calibration or calibration['threshold'] != self.threshold:
            return [*notes, 'The objectness threshold was set in the config, not calibrated.']
        if set(map(canonical, calibration['classes'])) != used:
            notes.append(
                'The threshold was calibrated for another class set; see "mmpatchcert calibrate".'
            )
        if any(self.stored[part] != value for part, value in self.predictor.description.items()):
            notes.append(
                'The threshold was calibrated for other settings; see "mmpatchcert calibrate".'
            )
        return notes
