"""DetectorGuard: the alert (Algorithm 1) and its certificate (Algorithm 2).

Each cell has an *explaining zone*, a small square around its centre. A box explains the cells whose
zone it overlaps with positive area, and a cluster of active, unexplained cells raises the alert. The
certificate for an object uses only cells whose zone lies wholly inside it. So if their cluster
survives the patch, then either it raises the alert or some box overlaps a zone, and with it the object.

Boxes are ``(x1, y1, x2, y2)`` in the pixels of the source image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from mmpatchcert.core.aggregation import Aggregation
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.placements import VERDICTS, Placements
from mmpatchcert.core.threat import Resampling, ThreatModel
from mmpatchcert.core.worst_case import Region, WorstCase
from mmpatchcert.errors import InputError

PAPER_ZONE = 16.5  # the paper gives a box every cell whose 33 px receptive field touches it


@dataclass(frozen=True)
class AlertRule:
    """The parameters that the alert and the certificate share.

    Attributes:
        threshold: A cell is active when its objectness exceeds this.
        zone: Half the side of a cell's explaining zone, in input pixels.
        margin: The certificate asks for this much more than ``threshold``, so that it still holds
            where the backbone rounds differently.
    """

    aggregation: Aggregation
    clusters: ClusterRule
    threshold: float
    zone: float
    margin: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < math.inf:
            raise InputError(f'The objectness threshold must be 0 or more; got {self.threshold}.')
        if not self.zone > 0:
            raise InputError(f'The explaining zone must be above 0 pixels; got {self.zone}.')


def _run(cells: Tensor) -> slice:
    """The consecutive true cells of a mask, as a slice."""
    start = int(cells.byte().argmax())
    return slice(start, start + int(cells.sum()))


class Evidence:
    """What the objectness predictor saw in one image, with the parameters to judge it by.

    Args:
        values: ``[views, classes, H, W]``, quantised.
        geometry: Of those cells, in input pixels.
        source_size: ``(height, width)`` of the image before its antialiased bilinear resize.
        finite: False if any network gave a NaN or an infinity, which always raises the alert.
    """

    def __init__(
        self,
        values: Tensor,
        geometry: Geometry,
        source_size: tuple[int, int],
        rule: AlertRule,
        threat: ThreatModel,
        finite: bool = True,
    ) -> None:
        self.values = values
        self.geometry = geometry
        self.rule = rule
        self.threat = threat
        self.finite = finite
        self.resize_y = Resampling(source_size[0], geometry.rows.pixels)
        self.resize_x = Resampling(source_size[1], geometry.cols.pixels)
        self.worst_case = WorstCase(values, rule.aggregation, rule.clusters)
        self.objectness = self.worst_case.unpatched.amax(-1)
        self.active = self.objectness > rule.threshold

    @property
    def size(self) -> tuple[int, int]:
        return self.resize_y.source, self.resize_x.source

    def under(self, rule: AlertRule, threat: ThreatModel) -> Evidence:
        """The same, judged by other parameters."""
        rule = replace(rule, margin=self.rule.margin)
        return Evidence(self.values, self.geometry, self.size, rule, threat, self.finite)

    def zones(self, half: float) -> tuple[Tensor, Tensor]:
        """``[2, H]`` and ``[2, W]``: the ends of each cell's zone in source pixels."""
        ends = torch.tensor([[-half], [half]], dtype=torch.float64)
        return (
            (self.geometry.rows.centres + ends) * self.resize_y.step,
            (self.geometry.cols.centres + ends) * self.resize_x.step,
        )

    def _overlapped(self, boxes: Tensor, half: float) -> tuple[Tensor, Tensor]:
        """``[boxes, H]`` and ``[boxes, W]``: the rows and columns whose zones each box overlaps."""
        (top, bottom), (left, right) = self.zones(half)
        x1, y1, x2, y2 = boxes.double().T[:, :, None]
        real = boxes.isfinite().all(1, keepdim=True) & (x2 > x1) & (y2 > y1)
        return real & (y1 < bottom) & (y2 > top), (x1 < right) & (x2 > left)

    def explained(self, boxes: Tensor) -> Tensor:
        """``[H, W]``: the cells that some box explains."""
        rows, cols = self._overlapped(boxes, self.rule.zone)
        return rows.T.float() @ cols.float() > 0

    def alert(self, boxes: Tensor) -> bool:
        unexplained = self.active & ~self.explained(boxes)
        return not self.finite or bool(self.rule.clusters.cores(unexplained).any())

    def critical_threshold(self, boxes: Tensor) -> float:
        """These boxes raise the alert exactly at objectness thresholds below this."""
        if not self.finite:
            return math.inf
        return self.rule.clusters.level(self.objectness.masked_fill(self.explained(boxes), 0))

    def critical_score(self, boxes: Tensor, scores: Tensor) -> float:
        """Keeping the boxes that score ``t`` or more raises the alert exactly when ``t`` exceeds this."""
        if not self.finite:
            return -math.inf
        rows, cols = self._overlapped(boxes, self.rule.zone)
        best = torch.full_like(self.objectness, -math.inf)
        for y, x, score in zip(rows.split(256), cols.split(256), scores.double().split(256)):
            reached = torch.where(y[:, :, None] & x[:, None], score[:, None, None], -math.inf)
            best = torch.cat([reached, best[None]]).amax(0)
        return -self.rule.clusters.level(torch.where(self.active, -best, -math.inf))

    @cached_property
    def placements(self) -> Placements:
        """In the frame of the threat model."""
        geometry = self.geometry
        if self.threat.frame == 'source':
            geometry = Geometry(
                geometry.rows.in_source(self.resize_y), geometry.cols.in_source(self.resize_x)
            )
        return Placements.on(geometry, self.threat.size)

    def certify(self, box: Sequence[float], definition: str = 'overlap') -> dict[str, bool]:
        """For each set of placements: whether any patches in it leave the alert, or a returned box
        that overlaps ``box``. ``'unpatched'`` is the same with no patch, the basis of Max-CR."""
        return self._verdicts(box, definition, self._inside(box))

    def weak_spots(self, box: Sequence[float]) -> list[list[int]]:
        """Boxes around the places where the middle of one patch breaks the certificate."""
        region = self._inside(box)
        steps = (self.resize_x.step, self.resize_y.step) if self.threat.frame == 'input' else (1, 1)
        return [] if region is None else self.placements.outline(region.defeats, steps)

    def paper_criterion(self, box: Sequence[float], definition: str = 'overlap') -> dict[str, bool]:
        """For comparison with the paper only. It counts cells outside the object, which a box that
        misses the object can explain, so it promises nothing."""
        rows, cols = self._overlapped(torch.tensor([box], dtype=torch.float64), PAPER_ZONE)
        return self._verdicts(box, definition, self._region(rows[0], cols[0]))

    def _region(self, rows: Tensor, cols: Tensor) -> Region | None:
        threshold = self.rule.threshold + self.rule.margin
        return self.worst_case.region(self.placements, _run(rows), _run(cols), threshold)

    def _inside(self, box: Sequence[float]) -> Region | None:
        """The cells whose zones lie wholly inside the box."""
        (top, bottom), (left, right) = self.zones(self.rule.zone)
        x1, y1, x2, y2 = box
        return self._region((top >= y1) & (bottom <= y2), (left >= x1) & (right <= x2))

    def _verdicts(
        self, box: Sequence[float], definition: str, region: Region | None
    ) -> dict[str, bool]:
        if region is None or not self.finite:
            return dict.fromkeys(VERDICTS, False)
        if self.threat.frame == 'input':
            steps = (self.resize_x.step, self.resize_y.step) * 2
            box = [end / step for end, step in zip(box, steps)]
        defeated = partial(region.defeated, count=self.threat.count)
        return self.placements.verdicts(box, definition, defeated)
