"""From local logits to an objectness map, in exact and monotone arithmetic.

Evidence is clamped to ``[0, CAP]`` and rounded down to a multiple of ``STEP``. Every sum below is
then exact in float64, so no value in one cell can disturb a sum that does not hold that cell. Every
step is monotone, so the worst that a patch can do is to take its cells' evidence to zero.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from mmpatchcert.errors import InputError

CAP = 4096.0
STEP = 2.0**-10
MAX_WINDOW = 64  # CAP / STEP * MAX_WINDOW**4 stays below 2**53


def quantise(scores: Tensor) -> Tensor:
    """Turn any scores into evidence."""
    return (scores.double().nan_to_num(0.0).clamp(0, CAP) / STEP).floor() * STEP


def any_class_log_odds(logits: Tensor, foreground: Tensor) -> Tensor:
    """``[views, 1, H, W]``: the log-odds that a cell shows a class in the mask ``foreground``."""
    objects = logits[:, foreground].logsumexp(1, keepdim=True)
    return objects - logits[:, ~foreground].logsumexp(1, keepdim=True)


@lru_cache(maxsize=512)
def _windows(cells: int, size: int) -> Tensor:
    """``[windows, cells]``: which cells each position of a sliding window holds."""
    with torch.inference_mode(False):  # cached, so it must be usable in every mode
        lag = torch.arange(cells) - torch.arange(cells - size + 1)[:, None]
        return ((lag >= 0) & (lag < size)).double()


def _apply(rows: Tensor, cols: Tensor, grid: Tensor) -> Tensor:
    """``rows @ grid @ cols.T`` for each map in ``grid`` (``[H, W, maps]``)."""
    return cols @ (rows @ grid.flatten(1)).unflatten(1, grid.shape[1:])


def _sliding_max(grid: Tensor, dim: int, size: int) -> Tensor:
    held = 1
    while held < size:
        shift = min(held, size - held)
        length = grid.shape[dim] - shift
        grid = torch.maximum(grid.narrow(dim, 0, length), grid.narrow(dim, shift, length))
        held += shift
    return grid


@dataclass(frozen=True)
class Aggregation:
    """The sliding window of DetectorGuard's Algorithm 1.

    A window's value is its mean (clipping), or with ``mask`` its mean outside the block of
    ``(height, width)`` cells that holds the most (robust masking, always applied). A cell's objectness
    is the sum over the windows that hold it, divided by the window's area.
    """

    window: int = 1
    mask: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.window, int) and 1 <= self.window <= MAX_WINDOW):
            raise InputError(f'The window must be from 1 to {MAX_WINDOW} cells; got {self.window}.')
        if self.mask and max(self.mask) >= self.window:
            raise InputError(
                f'The patch can corrupt {self.mask[0]}x{self.mask[1]} cells, so robust masking needs '
                f'a window larger than {self.window}. Use a smaller patch, a larger window or clipping.'
            )

    def __call__(
        self, evidence: Tensor, rows: slice = slice(None), cols: slice = slice(None)
    ) -> Tensor:
        """The objectness of each map in ``evidence`` (``[H, W, maps]``), at the given cells."""
        height, width = evidence.shape[:2]
        if self.window == 1:
            return evidence[rows, cols]
        if self.window > min(height, width):
            return torch.zeros_like(evidence[rows, cols])
        down, across = _windows(height, self.window), _windows(width, self.window)
        area = self.window**2
        if self.mask is None:
            return _apply(down.T[rows] @ down, across.T[cols] @ across, evidence) / area**2
        blocks = _apply(_windows(height, self.mask[0]), _windows(width, self.mask[1]), evidence)
        for dim in (0, 1):
            blocks = _sliding_max(blocks, dim, self.window - self.mask[dim] + 1)
        kept = _apply(down, across, evidence) - blocks
        unmasked = area - self.mask[0] * self.mask[1]
        return _apply(down.T[rows], across.T[cols], kept) / (area * unmasked)
