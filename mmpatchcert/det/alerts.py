"""The regions that raise an alert."""

from __future__ import annotations

import torch
from torch import Tensor

from mmpatchcert.core.detectorguard import Evidence


def unexplained_regions(evidence: Evidence, boxes: Tensor) -> list[Tensor]:
    """A mask ``[H, W]`` for each cluster that raises the alert. After a non-finite value nothing can
    be trusted, so the region is the whole image."""
    from sklearn.cluster import DBSCAN  # slow to import, and most images raise no alert

    if not evidence.finite:
        return [torch.ones_like(evidence.active)]
    cells = (evidence.active & ~evidence.explained(boxes)).nonzero()
    rule = evidence.rule.clusters
    reach = rule.eps + 1e-6  # so that its rounding never loses a cluster that the rule found
    numbers = torch.tensor(DBSCAN(reach, min_samples=rule.min_points).fit_predict(cells.numpy()))
    grid = torch.full(evidence.active.shape, -1).index_put_(tuple(cells.T), numbers.long())
    return [grid == number for number in range(int(numbers.max()) + 1)]


def region_box(evidence: Evidence, region: Tensor) -> list[float]:
    """The box around a region's explaining zones, within the image."""
    (top, bottom), (left, right) = evidence.zones(evidence.rule.zone)
    height, width = evidence.size
    rows, cols = region.any(1), region.any(0)
    ends = left[cols].min(), top[rows].min(), right[cols].max(), bottom[rows].max()
    return [min(max(float(end), 0.0), limit) for end, limit in zip(ends, (width, height) * 2)]
