"""DBSCAN's question, "is there a cluster?", answered on a grid without running DBSCAN."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.errors import InputError


@dataclass(frozen=True)
class ClusterRule:
    """A cluster exists exactly when some *core* cell does: an active cell with at least
    ``min_points`` active cells, itself included, within ``eps`` cells of it."""

    eps: float
    min_points: int

    def __post_init__(self) -> None:
        if not 0 < self.eps <= 16:
            raise InputError(f'eps must be above 0 and at most 16 cells; got {self.eps}.')
        if not 1 <= self.min_points <= len(self.disc):
            raise InputError(
                f'min_points must be from 1 to {len(self.disc)}, the number of cells within eps='
                f'{self.eps}; with {self.min_points} no alert could ever be raised.'
            )

    @cached_property
    def disc(self) -> list[tuple[int, int]]:
        steps = range(-int(self.eps), int(self.eps) + 1)
        return [(dy, dx) for dy in steps for dx in steps if math.hypot(dy, dx) <= self.eps]

    def _neighbours(self, grid: Tensor, outside: float) -> list[Tensor]:
        """``grid`` (``[H, W, ...]``) shifted by each step of the disc."""
        reach, (height, width) = int(self.eps), grid.shape[:2]
        padded = F.pad(grid, (0, 0) * (grid.ndim - 2) + (reach,) * 4, value=outside)
        return [padded.narrow(0, reach + dy, height).narrow(1, reach + dx, width)
                for dy, dx in self.disc]  # fmt: skip

    def cores(self, active: Tensor) -> Tensor:
        """The core cells of boolean maps ``[H, W, ...]``. Batching last keeps the sums vectorised."""
        dtype = torch.uint8 if len(self.disc) < 256 else torch.int16
        counts = torch.zeros(active.shape, dtype=dtype)
        for neighbour in self._neighbours(active.to(dtype), 0):
            counts += neighbour
        return active & (counts >= self.min_points)

    def level(self, values: Tensor) -> float:
        """The highest level at which the cells of ``values`` (``[H, W]``) that reach it hold a cluster."""
        around = torch.stack(self._neighbours(values, -math.inf), -1)
        return float(torch.minimum(values, around.topk(self.min_points).values[..., -1]).max())
