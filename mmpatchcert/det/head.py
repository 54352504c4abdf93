"""The head that turns a backbone's cells into local logits, and those into scores."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmpatchcert.core.aggregation import any_class_log_odds
from mmpatchcert.core.detectorguard import PAPER_ZONE
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.errors import InputError
from mmpatchcert.registry import MODELS


def cells_near(geometry: Geometry, boxes: Tensor, reach: float) -> Tensor:
    """``[boxes, H, W]``: the cells whose centre lies within each box, grown by ``reach`` pixels."""
    x1, y1, x2, y2 = boxes.cpu().T[:, :, None]
    y, x = geometry.rows.centres, geometry.cols.centres
    rows, cols = (y > y1 - reach) & (y < y2 + reach), (x > x1 - reach) & (x < x2 + reach)
    return rows[:, :, None] & cols[:, None]


@MODELS.register_module()
class ObjectnessHead(nn.Module):
    """Classifies each cell alone, so it adds nothing to a footprint. The last class is background.

    Args:
        hidden: Width of a hidden layer, or 0 for a linear head.
        evidence: ``'per_class'`` keeps each class's logit, as the paper does. ``'any_class'`` is the
            log-odds of all of them against background.
        smooth: Average each cell's scores with its neighbours' in the same tile.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        hidden: int = 0,
        evidence: str = 'per_class',
        smooth: bool = False,
    ) -> None:
        super().__init__()
        if evidence not in ('per_class', 'any_class'):
            raise InputError(f"evidence is 'per_class' or 'any_class'; got {evidence!r}.")
        self.kind, self.smooth = evidence, smooth
        self.hidden = nn.Linear(in_channels, hidden) if hidden else None
        self.fc = nn.Linear(hidden or in_channels, num_classes + 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.fc(features if self.hidden is None else self.hidden(features).relu())

    def scores(self, logits: Tensor, foreground: Tensor, geometry: Geometry) -> Tensor:
        """From ``[views, classes + 1, H, W]``. Classes outside the mask count as background."""
        pooled = self.kind == 'any_class'
        scores = any_class_log_odds(logits, foreground) if pooled else logits[:, foreground]
        return geometry.smooth(scores) if self.smooth else scores

    def region_loss(
        self, logits: Tensor, geometry: Geometry, boxes: Tensor, labels: Tensor
    ) -> Tensor:
        """The paper's section 3.4, for one image's ``[views, H, W, classes + 1]``: the mean logits of
        each box predict its class, and those of all other cells predict background."""
        inside = cells_near(geometry, boxes, PAPER_ZONE).flatten(1)
        regions = torch.cat([inside, ~inside.any(0, keepdim=True)]).to(logits)
        targets = F.pad(labels, (0, 1), value=logits.shape[-1] - 1).to(logits.device)
        sizes = regions.sum(1)
        means = (regions / sizes.clamp(min=1)[:, None]) @ logits.mean(0).flatten(0, 1)
        return F.cross_entropy(means[sizes > 0], targets[sizes > 0])
