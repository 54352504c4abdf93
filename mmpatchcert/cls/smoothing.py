"""De-randomized smoothing around any single-label classifier."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmpatchcert.cls.masking import MaskingClassifier
from mmpatchcert.cls.wrapper import Decision, Patch
from mmpatchcert.core import smoothing
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.votes import cast_votes, settle
from mmpatchcert.errors import InputError, PatchTooLarge, check_whole
from mmpatchcert.registry import MODELS

USUAL_WIDTHS = {'band': 2, 'block': 5}


@MODELS.register_module()
class Smoothing(MaskingClassifier):
    """A class scores its share of the votes. The classifier needs training on such small parts.

    Args:
        shape: Each vote sees one vertical ``'band'`` or one square ``'block'``. Both wrap around.
        width: Its side, in tokens or cells. ``mode='erase', cell=1`` makes those pixels.
    """

    defense, guarantee, certifies_predictions = 'smoothing', 'recovery', True

    def __init__(
        self, classifier: Mapping[str, Any], *, shape: str = 'band', width: int | None = None,
        **settings: Any,
    ) -> None:  # fmt: skip
        if shape not in USUAL_WIDTHS:
            raise InputError(f"shape is 'band' or 'block'; got {shape!r}.")
        width = USUAL_WIDTHS[shape] if width is None else width
        check_whole('width', width, 1)
        super().__init__(classifier, **settings)
        self.shape, self.width = shape, width

    def make_masks(self, geometry: Geometry, patch: Patch) -> Masks:
        masks = Masks.keeping(geometry, self.width if self.shape == 'block' else None, self.width)
        unanimous = torch.zeros(len(masks), dtype=torch.long)
        if not smoothing.certify(unanimous, 0, masks, geometry, patch):
            raise PatchTooLarge(
                f'A {patch[0]}x{patch[1]} patch can touch more than half of the {self.shape}s of width '
                f'{self.width}, so nothing could be certified. Choose a smaller patch or width.'
            )
        return masks

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        masks = self.masks(image, patch)
        numbers, ladder = torch.arange(len(masks)), self.ladder(image, masks)
        chunk = self.masker.chunk(image, masks)
        firm = cast_votes(numbers, ladder, chunk)[0]
        counts = smoothing.counts(settle(numbers, firm, ladder, chunk), len(output.pred_score))
        geometry = self.masker.geometry(image)
        certify = partial(smoothing.certify, firm, masks=masks, geometry=geometry, patch=patch)
        return Decision(certify, counts.float(), facts={'masks': len(masks)})

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'shape': self.shape, 'width': self.width}
