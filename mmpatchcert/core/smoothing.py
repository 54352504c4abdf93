"""De-randomized smoothing (Levine and Feizi, 2020): a vote over bands or blocks of the image.

A patch changes only the votes whose band or block it touches. The certificate gives all of those to a
rival, at each placement in turn. That holds wherever the published margin of twice their number does.
Ties go to the lower label.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.placements import Placements
from mmpatchcert.core.votes import ABSTAIN


def counts(votes: Tensor, classes: int) -> Tensor:
    """The prediction is the first maximum of these."""
    return votes[votes != ABSTAIN].bincount(minlength=classes)


def certify(
    firm: Tensor, label: int, masks: Masks, geometry: Geometry, patch: tuple[int, int]
) -> bool:
    """Whether the prediction is ``label`` under every patch. ``firm`` holds each mask's vote, or
    ``ABSTAIN`` where it was close; those count for every rival."""
    placements = Placements.on(geometry, patch)
    rows, cols = (
        (axis.corrupted[:, 0].float() @ runs.T.float() > 0).float()
        for axis, runs in ((placements.rows, masks.rows), (placements.cols, masks.cols))
    )
    # Of the classes without a vote, none is more dangerous than the lowest rival.
    rivals = torch.cat([firm, torch.tensor([0, 1])]).unique()
    rivals = rivals[(rivals != label) & (rivals != ABSTAIN)]
    ballots = (
        firm.view(masks.shape) == torch.cat([torch.tensor([label]), rivals])[:, None, None]
    ).float()
    untouched = ballots.sum((1, 2), keepdim=True) - rows @ ballots @ cols.T
    unsure = (firm == ABSTAIN).view(masks.shape).float()
    touched = rows.sum(1)[:, None] * cols.sum(1)
    lead = untouched[0] - untouched[1:] - touched - (unsure.sum() - rows @ unsure @ cols.T)
    return bool((lead >= (rivals < label)[:, None, None]).all())
