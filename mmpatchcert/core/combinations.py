"""Whether some combination of placements wins, without trying each one (the paper's appendix C)."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

BRANCHES = 4


def z_order(places: Tensor) -> Tensor:
    """Sort ``[n, 2]`` grid positions so that each run of them lies close together."""
    bits = torch.arange(16)
    spread = (((places[..., None] >> bits) & 1) << (2 * bits)).sum(-1)
    return places[(2 * spread[:, 0] + spread[:, 1]).argsort()]


def some_combination_wins(
    lost: Tensor, count: int, survives: Callable[[Tensor], Tensor], chunk: int
) -> bool:
    """Branch and bound over all choices of ``count`` placements, repeats included.

    Placements are merged into a tree of ever larger groups. If the loss of everything that ``count``
    groups can corrupt is survived, so is each choice from them, and they are never opened.

    Args:
        lost: ``[placements, ...]``, the cells that each corrupts.
        survives: From ``[n, ...]`` lost cells to ``[n]``. Losing more must never help.
    """
    levels = [lost]
    while len(levels[-1]) > 1:
        padding = (0, 0) * (lost.ndim - 1) + (0, -len(levels[-1]) % BRANCHES)
        levels.append(F.pad(levels[-1], padding).unflatten(0, (-1, BRANCHES)).amax(1))
    steps = torch.cartesian_prod(*[torch.arange(BRANCHES)] * count).view(-1, count)
    pending = [(len(levels) - 1, torch.zeros(1, count, dtype=torch.long))] if len(lost) else []
    while pending:  # depth first, so that a winning combination ends the search early
        level, groups = pending.pop()
        unproven = groups[~survives(levels[level][groups].amax(1))]
        if not len(unproven):
            continue
        if level == 0:
            return True
        children = (unproven[:, None] * BRANCHES + steps).flatten(0, 1)
        real = (children.diff(dim=1) >= 0).all(1) & (children[:, -1] < len(levels[level - 1]))
        pending += [(level - 1, part) for part in children[real].split(chunk)]
    return False
