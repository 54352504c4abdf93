"""Views with footprints: where each cell of a map lies, and which pixels it can depend on."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.threat import Resampling


@dataclass(frozen=True)
class Axis:
    """The geometry of all views along one image axis. The views share one grid of cells.

    Attributes:
        pixels: Length of the image.
        centres: ``[cells]``, the position of each cell in pixels.
        footprints: ``[views, cells, 2]``, the half-open run of pixels that each cell can depend on.
    """

    pixels: int
    centres: Tensor
    footprints: Tensor

    @classmethod
    def sliding(cls, pixels: int, cells: int, size: int, stride: int, padding: int = 0) -> Axis:
        """One view in which cell ``i`` sees ``size`` pixels from ``i * stride - padding`` on."""
        starts = torch.arange(cells) * stride - padding
        footprints = torch.stack([starts, starts + size], -1).clamp(0, pixels)
        return cls(pixels, starts.double() + size / 2, footprints[None])

    def in_source(self, resampling: Resampling) -> Axis:
        """The same cells, measured in the pixels of the image before it was resized."""
        runs = [[resampling.sources(*run) for run in view] for view in self.footprints.tolist()]
        return Axis(resampling.source, self.centres * resampling.step, torch.tensor(runs))

    def corrupted(self, starts: Tensor, stops: Tensor) -> Tensor:
        """``[runs, views, cells]``: which cells each run of pixels ``[start, stop)`` can change."""
        first, last = self.footprints.unbind(-1)
        return (starts[:, None, None] < last) & (stops[:, None, None] > first)


@dataclass(frozen=True)
class Geometry:
    """A cell's footprint is the product of its footprints along the two axes."""

    rows: Axis
    cols: Axis

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.pixels, self.cols.pixels

    def smooth(self, scores: Tensor) -> Tensor:
        """Average each cell of ``[views, maps, H, W]`` with the adjacent ones that have the very same
        footprint, which leaves every footprint as it was."""
        for axis in (self.cols, self.rows):
            joined = (axis.footprints[:, 1:] == axis.footprints[:, :-1]).all(-1)[:, None, None]
            before = F.pad(torch.where(joined, scores[..., :-1], 0), (1, 0))
            after = F.pad(torch.where(joined, scores[..., 1:], 0), (0, 1))
            count = 1 + F.pad(joined.int(), (1, 0)) + F.pad(joined.int(), (0, 1))
            scores = ((before + scores + after) / count).mT
        return scores
