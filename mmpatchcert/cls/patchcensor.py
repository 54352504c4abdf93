"""PatchCensor around any single-label classifier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mmpatchcert.cls.masking import MaskingClassifier
from mmpatchcert.cls.wrapper import Decision, Patch
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.patchcensor import tally
from mmpatchcert.errors import check_whole
from mmpatchcert.registry import MODELS


@MODELS.register_module()
class PatchCensor(MaskingClassifier):
    """The prediction is the classifier's own. It gains ``verified`` and ``dissenting_mask``, which is
    the box ``(x1, y1, x2, y2)`` in input pixels of a mask that voted otherwise, or ``None``.

    Args:
        masks_per_axis: Use at most so many masks along each axis, which makes them larger.
        every_mask: Cast all ``votes``, even after one has disagreed.
    """

    defense, guarantee = 'patchcensor', 'alert'

    def __init__(
        self, classifier: Mapping[str, Any], *, masks_per_axis: int | None = None,
        every_mask: bool = False, **settings: Any,
    ) -> None:  # fmt: skip
        if masks_per_axis is not None:
            check_whole('masks_per_axis', masks_per_axis, 2)
        super().__init__(classifier, **settings)
        self.masks_per_axis, self.every_mask = masks_per_axis, every_mask

    def make_masks(self, geometry: Geometry, patch: Patch) -> Masks:
        return Masks.covering(geometry, patch, self.masks_per_axis)

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        masks, prediction = self.masks(image, patch), int(output.pred_label)
        ladder = self.ladder(image, masks)
        fields: dict[str, Any] = {'verified': False, 'dissenting_mask': None}
        if image.isfinite().all() and output.pred_score.isfinite().all():
            chunk = self.masker.chunk(image, masks)
            result = tally(prediction, masks, ladder, chunk, self.every_mask)
            fields['verified'] = result.dissenter is None
            if result.dissenter is not None:
                fields['dissenting_mask'] = masks.box(result.dissenter)
            if self.every_mask:
                fields['votes'] = result.votes
        return Decision(
            lambda label: fields['verified'] and label == prediction,
            fields=fields,
            facts={'masks': len(masks)},
        )

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'masks_per_axis': self.masks_per_axis}
