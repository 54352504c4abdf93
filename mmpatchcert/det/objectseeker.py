"""ObjectSeeker around any single-image box detector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.core import objectseeker
from mmpatchcert.det.parts import PartDetector
from mmpatchcert.det.wrapper import GuardedDetector, with_boxes
from mmpatchcert.errors import InputError, check_whole
from mmpatchcert.nn.frame import INPUT_SIZE, input_size
from mmpatchcert.nn.precision import resolve_precision, stated_precision
from mmpatchcert.registry import MODELS

# By how much a masked box's score must clear the threshold, in log-odds, to count in a certificate.
MARGINS = {'float32': 1e-3, 'bfloat16': 0.05}
# Float32 gets a say in a part where rounding may have cost a box: one that misses by less than this.
NEAR_MISS = 0.1


@MODELS.register_module()
class ObjectSeeker(GuardedDetector):
    """``pred_instances`` holds the base boxes that reach ``score_thr``, and a ``recovered`` box for
    each group of masked boxes that those do not account for.

    A patch in the ``'input'`` frame is as large, against the image, as it is for DetectorGuard.

    Args:
        pipeline: The detector's test pipeline, which ``guard()`` passes on.
        cuts: Along each axis. Each gives two masks.
        masked_thr: The score threshold behind a mask; ``calibrate`` chooses it.
        mode: See ``PartDetector``.
        backbone: Empty. MMDetection's ``init_detector`` needs the key.
    """

    defense, guarantee = 'objectseeker', 'recovery'

    def __init__(
        self, detector: Mapping[str, Any], classes: Sequence[str] | Mapping[str, Any], *,
        pipeline: Sequence[Mapping[str, Any]], cuts: int = 15, masked_thr: float = 0.9,
        mode: str = 'blank', backbone: Mapping[str, Any] | None = None, **settings: Any,
    ) -> None:  # fmt: skip
        if backbone:
            raise InputError(
                "ObjectSeeker has no backbone; the detector's is model.detector.backbone."
            )
        check_whole('cuts', cuts, 1)
        if not 0 <= masked_thr < 1:
            raise InputError(f'masked_thr must be 0 or more and below 1; got {masked_thr}.')
        super().__init__(detector, classes, **settings)
        self.threat.require_single('ObjectSeeker')
        resolve_precision(self.precision, torch.device('cpu'))
        if type(self.base).__name__ == 'PerfectDetector':
            raise InputError(
                'ObjectSeeker needs a detector that looks at pixels, not the perfect one.'
            )
        self.pipeline, self.cuts, self.masked_thr, self.mode = pipeline, cuts, masked_thr, mode
        self.weights_changed()

    def weights_changed(self) -> None:
        self.detect_in = PartDetector(self.base, self.pipeline, self.mode)

    @property
    def arithmetic(self) -> str:
        return resolve_precision(self.precision, self.data_preprocessor.device)

    def _behind(
        self, detect_in: PartDetector, image: np.ndarray, parts: Tensor, scale: Sequence[float]
    ) -> Iterator[InstanceData]:
        """The confident boxes in a batch of parts, which are ``sure`` if they clear the margin too.

        Float32 adds its boxes to a part with a close score, which depends on no pixel behind that
        part's mask. For the same reason the batch is detected again whole, since its size changes the
        rounding. Those boxes are ``sure`` only if the score is close with the margin to spare."""
        threshold = torch.tensor(self.masked_thr, dtype=torch.float64).logit()
        wanted = firm = torch.arange(len(parts))
        for precision in (self.arithmetic, 'float32'):
            found, margin = detect_in(image, parts, scale, precision), MARGINS[precision]
            lead = found.scores.double().logit(1e-12) - threshold
            found.sure, found.kept = (
                (lead > margin) & torch.isin(found.part, firm),
                parts[found.part],
            )
            yield found[torch.isin(found.part, wanted) & (found.scores.double() > self.masked_thr)]
            distance = torch.maximum(-NEAR_MISS - lead, lead - margin)
            wanted, firm = found.part[distance <= margin], found.part[distance <= 0]
            if precision == 'float32' or not len(wanted):
                break

    def defend(self, image: np.ndarray, output: Any) -> None:
        size, scale = (image.shape[0], image.shape[1]), output.get('scale_factor', (1, 1))
        corners, numbers = torch.zeros(0, 4, dtype=torch.long), torch.zeros(0, dtype=torch.long)
        none = InstanceData(
            bboxes=corners.float(), scores=numbers.float(), labels=numbers,
            part=numbers, sure=numbers.bool(), kept=corners,
        )  # fmt: skip

        def search(detect_in: PartDetector, parts: Tensor) -> list[InstanceData]:
            batches = detect_in.batches(image, parts, scale)
            return [boxes for b in batches for boxes in self._behind(detect_in, image, b, scale)]

        series = map(torch.tensor, filter(None, objectseeker.growing_parts(size, self.cuts)))
        with stated_precision(self.data_preprocessor.device):
            found = self.detect_in.each_series(search, series, self.arithmetic)
        masked = InstanceData.cat([none, *chain(*found)])
        returned = self.confident(output.base_instances)
        missed = masked[objectseeker.unheld(masked.bboxes, returned.bboxes.cpu())]
        boxes, best = objectseeker.merge(missed.bboxes, missed.scores)
        output.pred_instances = with_boxes(
            returned, boxes, missed.labels[best], missed.scores[best], 'recovered'
        )

        sure, patch = masked[masked.sure], self.threat.size
        if self.threat.frame == 'input':
            patch = objectseeker.source_patch(patch, size, input_size(*size, INPUT_SIZE))
        output.evidence = objectseeker.MaskedBoxes(sure.bboxes, sure.kept, size, self.cuts, patch)

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            'cuts': self.cuts,
            'masked_thr': self.masked_thr,
            'mode': self.mode,
            'precision': self.arithmetic,
            'margin': MARGINS[self.arithmetic],
        }
