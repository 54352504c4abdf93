"""Which placements of a patch can erase every cluster from a block of cells (Algorithm 2)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.aggregation import Aggregation
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.combinations import some_combination_wins, z_order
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


@dataclass(frozen=True)
class Region:
    """The evidence that decides whether a block of cells holds a cluster.

    Attributes:
        evidence: ``[H, W, 1, maps]``.
        rows, cols: The block within it.
        hit_rows, hit_cols: ``[groups, views, cells]``, what each group of placements corrupts.
        view_of: ``[maps]``, the view that each map belongs to.
    """

    aggregation: Aggregation
    clusters: ClusterRule
    threshold: float
    evidence: Tensor
    rows: slice
    cols: slice
    hit_rows: Tensor
    hit_cols: Tensor
    view_of: Tensor

    @property
    def chunk(self) -> int:
        return max(CHUNK_CELLS // self.evidence.numel(), 1)

    def survives(self, lost: Tensor) -> Tensor:
        """``[n]``: whether a cluster is left when the cells ``[H, W, n, maps]`` have no evidence."""
        left = torch.where(lost, 0.0, self.evidence).flatten(2)
        worst = self.aggregation(left, self.rows, self.cols).unflatten(2, (lost.shape[2], -1))
        return self.clusters.cores(worst.amax(-1) > self.threshold).flatten(0, 1).any(0)

    @cached_property
    def defeats(self) -> Tensor:
        """``[row groups, column groups]``: whether one patch there can leave no cluster."""
        hits = self.hit_rows[:, self.view_of], self.hit_cols[:, self.view_of]
        unproven = torch.ones(len(self.hit_rows), len(self.hit_cols), dtype=torch.bool)
        for block in BLOCKS:
            union_rows, union_cols = (_unions(hit, block) for hit in hits)
            failed = unproven[::block, ::block].clone()
            for chunk in failed.nonzero().split(self.chunk):
                y, x = chunk.unbind(1)
                failed[y, x] = ~self.survives(union_rows[:, None, y] & union_cols[None, :, x])
            spread = failed.repeat_interleave(block, 0).repeat_interleave(block, 1)
            unproven = spread[: unproven.shape[0], : unproven.shape[1]]
            if not unproven.any():
                break
        return unproven

    def defeated(self, among: Tensor, count: int) -> bool:
        """Whether ``count`` patches, each in any of the groups ``among``, can leave no cluster."""
        alone = bool(self.defeats[among].any())
        if alone or count == 1:
            return alone
        reaching = self.hit_rows.flatten(1).any(1)[:, None] & self.hit_cols.flatten(1).any(1)
        y, x = z_order((among & reaching).nonzero()).T
        lost = self.hit_rows[y, :, :, None] & self.hit_cols[x, :, None]

        def survives(cells: Tensor) -> Tensor:
            return self.survives(cells[:, self.view_of].permute(2, 3, 0, 1).contiguous())

        return some_combination_wins(lost, count, survives, self.chunk)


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

    def region(
        self, placements: Placements, rows: slice, cols: slice, threshold: float
    ) -> Region | None:
        """``None`` if these cells hold no cluster above ``threshold`` even without a patch."""
        above = self.unpatched[rows, cols] > threshold
        active = above.any(-1)
        if active.sum() < self.clusters.min_points or not self.clusters.cores(active).any():
            return None

        # Cells and maps that are inactive now stay so under any patch, and can be left out.
        maps = above.flatten(0, 1).any(0)
        rows, cols = _span(active.any(1), rows.start), _span(active.any(0), cols.start)
        (read_rows, rows), (read_cols, cols) = self._with_reach(rows), self._with_reach(cols)
        return Region(
            self.aggregation, self.clusters, threshold,
            self.evidence[read_rows, read_cols][:, :, None, maps], rows, cols,
            placements.rows.corrupted[..., read_rows], placements.cols.corrupted[..., read_cols],
            self.view_of[maps],
        )  # fmt: skip

    def _with_reach(self, cells: slice) -> tuple[slice, slice]:
        """The evidence that decides these cells, and their place within it."""
        reach = self.aggregation.window - 1
        start = max(cells.start - reach, 0)
        return slice(start, cells.stop + reach), slice(cells.start - start, cells.stop - start)
