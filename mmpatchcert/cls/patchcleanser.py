"""PatchCleanser around any single-label classifier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmpatchcert.cls.masking import MaskingClassifier
from mmpatchcert.cls.wrapper import Decision, Patch
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.patchcleanser import DoubleMasking
from mmpatchcert.errors import PatchTooLarge, check_whole
from mmpatchcert.registry import MODELS


@MODELS.register_module()
class PatchCleanser(MaskingClassifier):
    """The recovered label has score 1. ``mode='erase', cell=1`` gives the paper's masks.

    Args:
        masks_per_axis: Use at most so many masks along each axis.
        certify_predictions: Have ``predict`` say whether each label is certified, which takes all
            pairs of masks where the label alone takes little more than each mask once.
    """

    defense, guarantee = 'patchcleanser', 'recovery'

    def __init__(
        self, classifier: Mapping[str, Any], *, masks_per_axis: int = 6,
        certify_predictions: bool = False, **settings: Any,
    ) -> None:  # fmt: skip
        check_whole('masks_per_axis', masks_per_axis, 2)
        super().__init__(classifier, **settings)
        self.masks_per_axis, self.certifies_predictions = masks_per_axis, certify_predictions

    def make_masks(self, geometry: Geometry, patch: Patch) -> Masks:
        masks = Masks.covering(geometry, patch, self.masks_per_axis)
        if masks.cells(torch.tensor([[0, len(masks) - 1]])).all():
            raise PatchTooLarge(
                f'Two masks for a {patch[0]}x{patch[1]} patch would hide the whole input. Choose a '
                'smaller patch or more masks per axis.'
            )
        return masks

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        masks = self.masks(image, patch)
        votes = DoubleMasking(
            len(masks), self.ladder(image, masks), self.masker.chunk(image, masks)
        )
        scores = (torch.arange(len(output.pred_score)) == votes.predict()).float()
        return Decision(votes.certify, scores, facts={'masks': len(masks)})

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'masks_per_axis': self.masks_per_axis}

    def draw_masks(self, masks: Masks, images: int) -> Tensor:
        """One pair for the whole batch, whose images must keep equally many tokens."""
        return torch.randint(len(masks), (1, 2)).expand(images, 2)
