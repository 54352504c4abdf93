"""DetectorGuard around any single-image box detector."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.core.aggregation import quantise
from mmpatchcert.core.detectorguard import Evidence
from mmpatchcert.det import alerts
from mmpatchcert.det.auxiliary import Auxiliary
from mmpatchcert.det.classes import ClassIndex, canonical
from mmpatchcert.det.objectness import ObjectnessPredictor, describe
from mmpatchcert.det.objectness_file import PRESETS, objectness_source, read_objectness
from mmpatchcert.det.sweeps import variants
from mmpatchcert.det.wrapper import GuardedDetector, finite, with_boxes
from mmpatchcert.engine.wrapper import load_whole
from mmpatchcert.errors import InputError
from mmpatchcert.registry import MODELS


@MODELS.register_module()
class DetectorGuard(GuardedDetector):
    """Each prediction gains ``alert``. ``pred_instances`` holds the base boxes that reach
    ``score_thr``, exactly which explain objectness, and on an alert a ``flagged`` box around each
    unexplained region.

    Args:
        objectness: A preset or a file. With neither, the default preset, unless ``backbone`` names
            a type, which then awaits training.
        backbone, head, rule: Override what the objectness weights store.
        threshold: Overrides the objectness threshold that was calibrated for those weights.
        auxiliary: The arguments of an ``Auxiliary`` classifier. It filters boxes before they explain.
        sweep: Other values of some parameters, for an evaluation to report too.
    """

    defense, guarantee = 'detectorguard', 'alert'

    def __init__(
        self,
        detector: Mapping[str, Any],
        classes: Sequence[str] | Mapping[str, Any],
        *,
        objectness: str | None = None,
        backbone: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        rule: Mapping[str, Any] | None = None,
        threshold: float | None = None,
        auxiliary: Mapping[str, Any] | None = None,
        sweep: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(detector, classes, **settings)
        self.objectness = objectness_source(objectness, backbone)
        weights, self.stored = read_objectness(self.objectness) if self.objectness else ({}, {})
        description = describe(self.stored, backbone=backbone, head=head, rule=rule)
        head_classes = self.stored.get('classes', self.classes)
        self.predictor = ObjectnessPredictor(description, head_classes, precision=self.precision)
        if self.objectness:
            load_whole(self.predictor, weights, 'objectness predictor')
        labels = self._match(head_classes)
        self.foreground = torch.tensor([label is not None for label in labels] + [False])
        self.known_labels = [label for label in labels if label is not None]

        calibrated = self.stored.get('calibration', {}).get('threshold')
        self.threshold = calibrated if threshold is None else float(threshold)
        self.rule = self.predictor.rule(self.threat, self.threshold or 0.0)
        self.variants = variants(sweep or {}, self.predictor, self.threat, self.rule.threshold)
        self.auxiliary = Auxiliary(self.classes, **auxiliary) if auxiliary else None

    def _match(self, head_classes: Sequence[str]) -> list[int | None]:
        """The detector's label for each class of the head."""
        labels = list(map(ClassIndex(self.classes).get, head_classes))
        if all(label is None for label in labels):
            raise InputError(
                f"None of the detector's classes ({', '.join(self.classes[:10])}) is known to the "
                f'objectness head ({", ".join(head_classes)}). Train one with "mmpatchcert fit".'
            )
        return labels

    def prepare(self) -> None:
        if not self.objectness or self.threshold is None:
            raise InputError(
                'The objectness predictor of this config has no weights or no threshold. Make them '
                'with "mmpatchcert train CONFIG", and name the file with --objectness.'
            )
        self.load_base()

    def observe(self, image: np.ndarray | Tensor, sound: bool = True) -> tuple[Evidence, Tensor]:
        """The evidence in a BGR image, and the local logits that it comes from. It is not ``sound`` if
        the detector gave a non-finite value."""
        logits, geometry = self.predictor.local_logits(image)
        values = quantise(self.predictor.head.scores(logits, self.foreground, geometry))
        rule = dataclasses.replace(self.rule, margin=self.predictor.margin)
        size, sound = (image.shape[0], image.shape[1]), sound and bool(logits.isfinite().all())
        return Evidence(values, geometry, size, rule, self.threat, sound), logits

    def defend(self, image: np.ndarray, output: Any) -> None:
        found = output.base_instances
        evidence, logits = self.observe(image, bool(finite(found).all()))
        returned = self.confident(found)
        if self.auxiliary:
            returned = self.auxiliary(image, returned)
            output.candidates = partial(self.auxiliary, image, found)
        output.pred_instances = self.match(returned, evidence, logits)
        output.evidence, output.variants = evidence, self.variants
        output.alert = bool(output.pred_instances.flagged.any())
        output.set_metainfo({'known_labels': self.known_labels})

    def match(self, returned: InstanceData, evidence: Evidence, logits: Tensor) -> InstanceData:
        """Algorithm 1's matcher: the base boxes that are returned, with any flagged ones."""
        boxes = returned.bboxes.cpu()
        regions = alerts.unexplained_regions(evidence, boxes) if evidence.alert(boxes) else []
        votes = logits[:, self.foreground].nan_to_num(0).amax(0)
        labels = [self.known_labels[int(votes[:, region].sum(1).argmax())] for region in regions]
        flagged = torch.tensor([alerts.region_box(evidence, region) for region in regions])
        return with_boxes(
            returned, flagged, torch.tensor(labels), torch.ones(len(labels)), 'flagged'
        )

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            'backbone': self.predictor.description['backbone'],
            'rule': {**self.predictor.description['rule'], 'threshold': self.threshold},
            'precision': self.predictor.precision,
            'margin': self.predictor.margin,
            'objectness': self.objectness if self.objectness in PRESETS else None,
            'auxiliary': self.auxiliary and self.auxiliary.protocol(),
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
