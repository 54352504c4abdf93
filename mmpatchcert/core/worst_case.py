"""Which placements of a patch can erase every cluster from a block of cells (Algorithm 2)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.aggregation import Aggregation
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.placements import Placements

# Placements are tried in square blocks of these sides, each dividing the one before. A cluster that
# survives the loss of all that a block can corrupt survives each placement in it, by monotonicity.
BLOCKS = (9, 3, 1)
CHUNK_CELLS = 400_000  # small enough to stay in the processor's cache


def _unions(corrupted: Tensor, block: int) -> Tensor:
    """``[groups, views, cells]`` to ``[cells, blocks, views]``."""
    padded = F.pad(corrupted, (0, 0, 0, 0, 0, -len(corrupted) % block))
    return padded.unflatten(0, (-1, block)).any(1).permute(2, 0, 1)


def _span(cells: Tensor, offset: int) -> slice:
    found = cells.nonzero()
    return slice(offset + int(found[0]), offset + int(found[-1]) + 1)


class WorstCase:
    """The objectness of one image, and what is left of it under each placement of a patch.

    Args:
        evidence: ``[views, classes, H, W]``, quantised.
    """

    def __init__(self, evidence: Tensor, aggregation: Aggregation, clusters: ClusterRule) -> None:
        views, classes = evidence.shape[:2]
        self.aggregation = aggregation
        self.clusters = clusters
        self.evidence = evidence.flatten(0, 1).permute(1, 2, 0).contiguous()
        self.view_of = torch.arange(views).repeat_interleave(classes)
        self.unpatched = aggregation(self.evidence)

    def defeats(
        self, placements: Placements, rows: slice, cols: slice, threshold: float
    ) -> Tensor | None:
        """``[row groups, column groups]``: whether a patch there can leave no cluster above
        ``threshold`` among the given cells. ``None`` if there is none even without a patch."""
        above = self.unpatched[rows, cols] > threshold
        active = above.any(-1)
        if active.sum() < self.clusters.min_points or not self.clusters.cores(active).any():
            return None

        # Cells and maps that are inactive now stay so under any patch, and can be left out.
        maps = above.flatten(0, 1).any(0)
        rows, cols = _span(active.any(1), rows.start), _span(active.any(0), cols.start)
        (read_rows, rows), (read_cols, cols) = self._with_reach(rows), self._with_reach(cols)
        evidence = self.evidence[read_rows, read_cols][:, :, None, maps]
        hit_rows = placements.rows.corrupted[:, self.view_of[maps], read_rows]
        hit_cols = placements.cols.corrupted[:, self.view_of[maps], read_cols]

        unproven = torch.ones(placements.shape, dtype=torch.bool)
        for block in BLOCKS:
            union_rows, union_cols = _unions(hit_rows, block), _unions(hit_cols, block)
            failed = unproven[::block, ::block].clone()
            for chunk in failed.nonzero().split(max(CHUNK_CELLS // evidence.numel(), 1)):
                y, x = chunk.unbind(1)
                lost = union_rows[:, None, y] & union_cols[None, :, x]
                worst = self.aggregation(torch.where(lost, 0.0, evidence).flatten(2), rows, cols)
                left = worst.unflatten(2, (len(chunk), -1)).amax(-1) > threshold
                failed[y, x] = ~self.clusters.cores(left).flatten(0, 1).any(0)
            spread = failed.repeat_interleave(block, 0).repeat_interleave(block, 1)
            unproven = spread[: placements.shape[0], : placements.shape[1]]
            if not unproven.any():
                break
        return unproven

    def _with_reach(self, cells: slice) -> tuple[slice, slice]:
        """The evidence that decides these cells, and their place within it."""
        reach = self.aggregation.window - 1
        start = max(cells.start - reach, 0)
        return slice(start, cells.stop + reach), slice(cells.start - start, cells.stop - start)
