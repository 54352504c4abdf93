"""Windows on views with footprints: the largest sets of cells that one placement can corrupt."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.placements import AxisPlacements
from mmpatchcert.errors import PatchTooLarge


def _largest(placements: AxisPlacements) -> Tensor:
    sets = placements.corrupted.unique(dim=0)
    flat = sets.flatten(1).float()
    return sets[(flat @ (1 - flat).T == 0).sum(1) == 1].double()


@dataclass(frozen=True)
class Windows:
    """A window is one of ``rows`` crossed with one of ``cols``, each ``[windows, views, cells]`` of
    zeros and ones. Every placement corrupts only cells of one window."""

    rows: Tensor
    cols: Tensor

    @classmethod
    def covering(cls, geometry: Geometry, patch: tuple[int, int]) -> Windows:
        rows = _largest(AxisPlacements.along(geometry.rows, patch[0]))
        cols = _largest(AxisPlacements.along(geometry.cols, patch[1]))
        if rows.all() and cols.all():
            raise PatchTooLarge(
                f'A {patch[0]}x{patch[1]} patch can corrupt every cell of the backbone, so nothing '
                'could be certified. Choose a smaller patch, or smaller footprints.'
            )
        return cls(rows, cols)

    def outside(self, values: Tensor) -> Tensor:
        """From ``[views, maps, H, W]``, the sums outside each window as ``[views, maps, rows, cols]``.
        They are exact for quantised values, so nothing inside a window can leak into its sum."""
        rows, cols = self.rows.transpose(0, 1)[:, None], self.cols.permute(1, 2, 0)[:, None]
        return values.sum((2, 3), keepdim=True) - rows @ values @ cols

    def cells(self, row: int) -> Tensor:
        """``[views, cols, H, W]``: the cells of each window in one row of windows."""
        return torch.einsum('vh,cvw->vchw', self.rows[row], self.cols).bool()
