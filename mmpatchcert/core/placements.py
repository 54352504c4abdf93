"""Every pixel placement of a patch, grouped by the cells that it corrupts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry

PLACEMENT_SETS = ('far', 'close', 'over')


@dataclass(frozen=True)
class AxisPlacements:
    """The offsets of a patch along one axis.

    Offsets start at ``1 - size``, so the patch may hang over the border. That covers a patch which
    is partly out of the picture, and makes each set of placements cover all smaller patches.

    Attributes:
        size, pixels: Side of the patch and of the image.
        offsets: ``[offsets]``, the first pixel of the patch.
        group: ``[offsets]``, the group of each. Neighbours that corrupt the same cells share one.
        corrupted: ``[groups, views, cells]``.
    """

    size: int
    pixels: int
    offsets: Tensor
    group: Tensor
    corrupted: Tensor

    @classmethod
    def along(cls, axis: Axis, size: int) -> AxisPlacements:
        offsets = torch.arange(1 - size, axis.pixels)
        corrupted = axis.corrupted(offsets, offsets + size)
        opens = torch.ones(len(offsets), dtype=torch.bool)
        opens[1:] = (corrupted[1:] != corrupted[:-1]).flatten(1).any(1)
        return cls(size, axis.pixels, offsets, opens.cumsum(0) - 1, corrupted[opens])

    def relations(self, low: float, high: float, overhanging: bool) -> Tensor:
        """``[4, groups]``: whether some offset of the group is apart from, overlapping, wholly
        inside, or across the end of the interval ``[low, high]``."""
        starts = self.offsets.double()
        overlapping = (starts < high) & (starts + self.size > low)
        inside = (starts >= low) & (starts + self.size <= high)
        holds = torch.stack([~overlapping, overlapping, inside, overlapping & ~inside])
        if not overhanging:
            holds &= (starts >= 0) & (starts + self.size <= self.pixels)
        counts = torch.zeros(4, len(self.corrupted)).index_add_(1, self.group, holds.float())
        return counts > 0


@dataclass(frozen=True)
class Placements:
    """A group of placements is a pair of one row group and one column group."""

    rows: AxisPlacements
    cols: AxisPlacements

    @classmethod
    def on(cls, geometry: Geometry, patch: tuple[int, int]) -> Placements:
        """``patch`` is ``(height, width)`` in the pixels of ``geometry``."""
        return cls(
            AxisPlacements.along(geometry.rows, patch[0]),
            AxisPlacements.along(geometry.cols, patch[1]),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.corrupted), len(self.cols.corrupted)

    def sets(self, box: Sequence[float], overhanging: bool = True) -> dict[str, Tensor]:
        """Which groups hold a placement with no overlap with ``box`` (x1, y1, x2, y2), with partial
        overlap, and wholly on it. Each is ``[row groups, column groups]``, and they may intersect."""
        rows = self.rows.relations(box[1], box[3], overhanging)[:, :, None]
        cols = self.cols.relations(box[0], box[2], overhanging)[:, None, :]
        apart_y, overlap_y, inside_y, across_y = rows
        apart_x, overlap_x, inside_x, across_x = cols
        return {
            'far': (apart_y & cols.any(0)) | (rows.any(0) & apart_x),
            'close': (across_y & overlap_x) | (overlap_y & across_x),
            'over': inside_y & inside_x,
        }
