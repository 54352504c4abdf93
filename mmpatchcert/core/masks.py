"""Rectangular masks on a grid of cells."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.placements import AxisPlacements
from mmpatchcert.errors import PatchTooLarge


def _runs(axis: Axis, patch: int, count: int | None) -> Tensor:
    """``[masks, cells]``: equal runs of cells, the last one flush with the edge."""
    corrupted = AxisPlacements.along(axis, patch).corrupted[:, 0]
    cells, touched = corrupted.shape[1], int(corrupted.sum(1).max())
    stride = -(-(cells - touched + 1) // count) if count else 1
    size = touched + stride - 1
    starts = torch.tensor([*range(0, cells - size, stride), cells - size])
    lag = torch.arange(cells) - starts[:, None]
    runs = (lag >= 0) & (lag < size)
    if (corrupted[:, None] & ~runs).any(-1).all(-1).any():
        raise AssertionError('A placement of the patch lies under no mask.')
    return runs


def _seen(axis: Axis, runs: Tensor) -> Tensor:
    """``[masks, pixels]``: the pixels that some cell of each run depends on."""
    pixels = torch.arange(axis.pixels)
    return runs.float() @ axis.corrupted(pixels, pixels + 1)[:, 0].T.float() > 0


def _wrapping(axis: Axis, size: int | None) -> Tensor:
    """``[runs, cells]``: a run from each cell on, around the edge; or one run of all the cells."""
    cells = torch.arange(len(axis.centres))
    return (cells - cells[:, None]) % len(cells) < size if size else cells[None] >= 0


@dataclass(frozen=True)
class Masks:
    """Each mask is a run of rows crossed with a run of columns. They are numbered row by row.

    Attributes:
        rows, cols: ``[runs, cells]``, the cells that each run hides.
        pixel_rows, pixel_cols: ``[runs, pixels]``, the pixels that are then out of sight.
        inverted: The runs are instead what each mask leaves in sight.
    """

    rows: Tensor
    cols: Tensor
    pixel_rows: Tensor
    pixel_cols: Tensor
    inverted: bool = False

    @classmethod
    def covering(
        cls, geometry: Geometry, patch: tuple[int, int], per_axis: int | None = None
    ) -> Masks:
        """Masks of which some one hides each placement: the smallest at every position, or with
        ``per_axis`` at most so many larger ones."""
        rows, cols = (
            _runs(geometry.rows, patch[0], per_axis),
            _runs(geometry.cols, patch[1], per_axis),
        )
        if rows.all() and cols.all():
            height, width = geometry.size
            remedy = 'a smaller patch' + ' or more masks per axis' * bool(per_axis)
            raise PatchTooLarge(
                f'A mask for a {patch[0]}x{patch[1]} patch would hide the whole {height}x{width} '
                f'input, and leave no token to vote with. Choose {remedy}.'
            )
        return cls(rows, cols, ~_seen(geometry.rows, ~rows), ~_seen(geometry.cols, ~cols))

    @classmethod
    def keeping(cls, geometry: Geometry, height: int | None, width: int) -> Masks:
        """Masks that hide all but so many cells, at every position. No height makes them bands."""
        rows, cols = _wrapping(geometry.rows, height), _wrapping(geometry.cols, width)
        return cls(rows, cols, _seen(geometry.rows, rows), _seen(geometry.cols, cols), True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.cols)

    def __len__(self) -> int:
        return len(self.rows) * len(self.cols)

    def _cross(self, rows: Tensor, cols: Tensor, masks: Tensor) -> Tensor:
        """Given as ``[masks, n]``, each mask is the union of ``n``."""
        masks = masks.reshape(len(masks), -1)
        crossed = rows[masks // len(cols)][..., None] & cols[masks % len(cols)][..., None, :]
        return (crossed ^ self.inverted).any(1)

    def cells(self, masks: Tensor) -> Tensor:
        """``[masks, H, W]``: the cells that each of these masks hides."""
        return self._cross(self.rows, self.cols, masks)

    def pixels(self, masks: Tensor) -> Tensor:
        """``[masks, height, width]``: the pixels that each of these masks hides."""
        return self._cross(self.pixel_rows, self.pixel_cols, masks)

    def box(self, mask: int) -> list[int]:
        """``(x1, y1, x2, y2)`` around the hidden pixels."""
        y, x = self.pixels(torch.tensor([mask]))[0].nonzero().T
        return [int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1]
