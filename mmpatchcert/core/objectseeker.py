"""ObjectSeeker (Xiang et al., 2023): detect again with one side of a cut hidden, for many cuts.

A box found behind a mask that hides the patch is found whatever the patch holds. It is either returned,
inside a larger box, or dropped because a base box holds ``HELD`` of it. Either way a returned box covers
a known part of any object that it lies on.

Boxes are ``(x1, y1, x2, y2)`` in the pixels of the source image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.placements import VERDICTS, AxisPlacements, Placements

HELD = 0.6  # a masked box is dropped when a base box holds this much of it
LINKED = 0.9  # two masked boxes are merged when either holds this much of the other
SLACK = 1e-4  # of an object's area, for the rounding of areas


def _edges(pixels: int, cuts: int) -> list[int]:
    return sorted({round(number * pixels / (cuts + 1)) for number in range(cuts + 2)})


def growing_parts(size: tuple[int, int], cuts: int) -> list[list[list[int]]]:
    """The box that each mask leaves in sight. Each side of the image has a series, in which every box
    holds those before it."""
    height, width = size
    ys, xs = (_edges(pixels, cuts)[1:-1] for pixels in size)
    return [
        [[0, 0, x, height] for x in xs],
        [[x, 0, width, height] for x in reversed(xs)],
        [[0, 0, width, y] for y in ys],
        [[0, y, width, height] for y in reversed(ys)],
    ]


def kept_parts(size: tuple[int, int], cuts: int) -> list[list[int]]:
    return [part for series in growing_parts(size, cuts) for part in series]


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:].double() - boxes[..., :2]).clamp(min=0).prod(-1)


def _shared(first: Tensor, second: Tensor) -> Tensor:
    """``[first, second]``: the areas of intersection."""
    starts = torch.maximum(first[:, None, :2], second[:, :2])
    return _areas(torch.cat([starts, torch.minimum(first[:, None, 2:], second[:, 2:])], -1))


def unheld(masked: Tensor, base: Tensor) -> Tensor:
    """Which masked boxes no base box accounts for. One without an area is none."""
    areas = _areas(masked)
    return (areas > 0) & ~(_shared(masked, base) >= HELD * areas[:, None]).any(1)


def merge(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The box around each connected group of linked boxes, and the index of its best member."""
    if not len(boxes):
        return boxes, torch.zeros(0, dtype=torch.long)
    holds = torch.cat([_shared(part, boxes) >= LINKED * _areas(boxes) for part in boxes.split(256)])
    links, free, members = holds | holds.T, torch.ones(len(boxes), dtype=torch.bool), []
    while free.any():
        group = [free.nonzero()[0]]
        while len(group[-1]):  # breadth first
            free[group[-1]] = False
            group.append((links[group[-1]].any(0) & free).nonzero()[:, 0])
        members.append(torch.cat(group))
    around = [torch.cat([boxes[held, :2].amin(0), boxes[held, 2:].amax(0)]) for held in members]
    return torch.stack(around), torch.stack([held[scores[held].argmax()] for held in members])


@dataclass(frozen=True)
class MaskedBoxes:
    """The boxes found behind the masks that will be used however the image is patched.

    Attributes:
        kept: ``[boxes, 4]``, what the mask of each box left in sight.
        size, patch: ``(height, width)`` of the image and of the patch.
    """

    boxes: Tensor
    kept: Tensor
    size: tuple[int, int]
    cuts: int
    patch: tuple[int, int]

    @cached_property
    def placements(self) -> Placements:
        """The cells are the strips between cuts."""
        axes = []
        for pixels in self.size:
            strips = torch.tensor(_edges(pixels, self.cuts)).unfold(0, 2, 1)
            axes.append(Axis(pixels, strips.double().mean(1), strips[None]))
        return Placements.on(Geometry(*axes), self.patch)

    def _exposed(self, axis: AxisPlacements, starts: Tensor, stops: Tensor) -> Tensor:
        """``[groups]``: whether the patch reaches into each of the kept runs of pixels."""
        first, last = axis.offsets.clamp(min=0), (axis.offsets + axis.size).clamp(max=axis.pixels)
        reaches = (last > starts.max()) & (first < stops.min())
        return torch.zeros(len(axis.corrupted)).index_add_(0, axis.group, reaches.float()) > 0

    def _defeats(self, box: Sequence[float], cover: float) -> Tensor | None:
        """``[row groups, column groups]``: where no good mask hides the patch. ``None`` if none is good."""
        target = torch.tensor([box], dtype=torch.float64)
        assured = _shared(self.boxes, target)[:, 0] - (1 - HELD) * _areas(self.boxes)
        good = self.kept[assured > (cover + SLACK) * _areas(target)]
        if not len(good):
            return None
        rows = self._exposed(self.placements.rows, good[:, 1], good[:, 3])
        return rows[:, None] & self._exposed(self.placements.cols, good[:, 0], good[:, 2])

    def certify(
        self, box: Sequence[float], definition: str = 'overlap', cover: float = 0.0
    ) -> dict[str, bool]:
        """For each set of placements: whether every patch in it leaves a returned box that covers more
        than the share ``cover`` of ``box``. ``'unpatched'`` says that some mask shows as much."""
        defeats = self._defeats(box, cover)
        if defeats is None:
            return dict.fromkeys(VERDICTS, False)
        return self.placements.verdicts(box, definition, lambda among: bool(defeats[among].any()))

    def weak_spots(self, box: Sequence[float]) -> list[list[int]]:
        """Boxes around the places where the middle of the patch breaks the certificate."""
        defeats = self._defeats(box, 0.0)
        return [] if defeats is None else self.placements.outline(defeats)


def source_patch(
    patch: tuple[int, int], size: tuple[int, int], resized: tuple[int, int]
) -> tuple[int, int]:
    """How many source pixels can lie, even in part, under a patch on the resized image."""
    height, width = (
        side if source == target else math.ceil(side * source / target) + 1
        for side, source, target in zip(patch, size, resized)
    )
    return height, width
