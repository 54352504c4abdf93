"""An alert's regions, as flagged boxes among the detector's own."""

from __future__ import annotations

import torch
from mmengine.structures import InstanceData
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
    height, width = evidence.resize_y.source, evidence.resize_x.source
    rows, cols = region.any(1), region.any(0)
    ends = left[cols].min(), top[rows].min(), right[cols].max(), bottom[rows].max()
    return [min(max(float(end), 0.0), limit) for end, limit in zip(ends, (width, height) * 2)]


def with_flagged(
    returned: InstanceData, boxes: list[list[float]], labels: list[int]
) -> InstanceData:
    """Put the flagged boxes first, with score 1, and mark every box as ``flagged`` or not."""
    returned.flagged = torch.zeros_like(returned.scores, dtype=torch.bool)
    if not boxes:
        return returned
    fields = {k: v for k, v in returned.items() if isinstance(v, Tensor)}
    extra = {name: value.new_zeros(len(boxes), *value.shape[1:]) for name, value in fields.items()}
    extra['bboxes'] = returned.bboxes.new_tensor(boxes)
    extra['labels'] = returned.labels.new_tensor(labels)
    extra['scores'].fill_(1)
    extra['flagged'].fill_(True)
    for mask, (x1, y1, x2, y2) in zip(extra.get('masks', ()), boxes):
        mask[int(y1) : round(y2), int(x1) : round(x2)] = 1
    return InstanceData(**{name: torch.cat([extra[name], fields[name]]) for name in fields})
