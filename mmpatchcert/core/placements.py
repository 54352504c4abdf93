"""Every pixel placement of a patch, grouped by the cells that it corrupts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry

PLACEMENT_SETS = ('far', 'close', 'over')
VERDICTS = ('unpatched', 'anywhere', *PLACEMENT_SETS)

# When a patch is over or close, in DetectorGuard's paper, in its code, and in ObjectSeeker.
DEFINITIONS = {
    'overlap': 'over an object when it lies wholly on its box, and close when it lies partly on it',
    'centre': 'over an object when its centre is in the box, and close within 64 input pixels of it',
    'touch': "over an object when it touches its box, and close within a tenth of the image's side",
}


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

    @cached_property
    def middles(self) -> Tensor:
        """``[groups + 1]``: where the patch's middle lies as each group begins, and after the last."""
        firsts = F.pad(self.group.bincount().cumsum(0), (1, 0)) + self.offsets[0]
        return firsts.double() + (self.size - 1) / 2

    def relations(
        self, low: float, high: float, definition: str, reach: float, overhanging: bool
    ) -> Tensor:
        """``[4, groups]``: whether, along this axis and for an object at ``[low, high]``, some offset
        of the group is far, is not far, is over, and is neither. ``reach`` is 64 input pixels."""
        starts = self.offsets.double()
        stops, middles = starts + self.size, starts + self.size / 2
        gaps = torch.maximum(low - stops, starts - high)
        if definition == 'overlap':
            near, over = gaps < 0, (starts >= low) & (stops <= high)
        elif definition == 'centre':
            outside = torch.maximum(low - middles, middles - high)
            near, over = outside <= reach, outside <= 0
        else:
            near, over = gaps <= self.pixels / 10, gaps < 0
        holds = torch.stack([~near, near, over, near & ~over])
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

    def sets(
        self, box: Sequence[float], definition: str, overhanging: bool = True
    ) -> dict[str, Tensor]:
        """Which groups hold a placement that is far from ``box`` (x1, y1, x2, y2), close to it and
        over it. Each is ``[row groups, column groups]``, and they may intersect."""
        how = definition, 64 / 416 * max(self.rows.pixels, self.cols.pixels), overhanging
        rows = self.rows.relations(box[1], box[3], *how)[:, :, None]
        cols = self.cols.relations(box[0], box[2], *how)[:, None, :]
        far_y, near_y, over_y, close_y = rows
        far_x, near_x, over_x, close_x = cols
        return {
            'far': (far_y & cols.any(0)) | (rows.any(0) & far_x),
            'close': (close_y & near_x) | (near_y & close_x),
            'over': over_y & over_x,
        }

    def outline(self, groups: Tensor, scale: tuple[float, float] = (1, 1)) -> list[list[int]]:
        """Boxes that together hold the middles of the placements in ``groups``, scaled by (x, y)."""
        bands, heights = groups.unique_consecutive(return_counts=True, dim=0)
        ys = self.rows.middles[F.pad(heights.cumsum(0), (1, 0))] * scale[1]
        band, ends = F.pad(bands.byte(), (1, 1)).diff().nonzero().view(-1, 2, 2).unbind(-1)
        xs = self.cols.middles[ends] * scale[0]
        corners = torch.stack([xs[:, 0], ys[band[:, 0]], xs[:, 1], ys[band[:, 0] + 1]], 1)
        return corners.round().long().tolist()

    def verdicts(
        self, box: Sequence[float], definition: str, defeated: Callable[[Tensor], bool]
    ) -> dict[str, bool]:
        """For an object that holds without a patch. ``defeated`` says whether patches confined to
        some groups, ``[row groups, column groups]``, can hide it."""
        if not defeated(torch.ones(self.shape, dtype=torch.bool)):
            return dict.fromkeys(VERDICTS, True)
        # A set with no room for a whole patch takes the verdict for anywhere, which by now is false.
        sets, whole = self.sets(box, definition), self.sets(box, definition, overhanging=False)
        held = {name: bool(whole[name].any()) and not defeated(sets[name]) for name in sets}
        return {'unpatched': True, 'anywhere': False, **held}
