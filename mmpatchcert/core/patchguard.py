"""PatchGuard (Xiang et al., 2021): robust masking of local evidence recovers the label.

A class scores the sum of its evidence outside the window that holds most of it, in each view. Whatever
a patch writes into its window, another class scores at most its clean sum outside that window, since
that is one of the windows to choose from. The score never falls when evidence rises, so the true class
scores at least what it does with that window at zero.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmpatchcert.core.windows import Windows


def scores(evidence: Tensor, windows: Windows) -> Tensor:
    """From quantised ``[views, classes, H, W]``. The prediction is their first maximum."""
    return windows.outside(evidence).amin((2, 3)).sum(0)


def certify(evidence: Tensor, label: int, windows: Windows, margin: float) -> bool:
    """Whether the prediction is ``label`` under every patch, with ``margin`` to spare in the mean
    evidence of a cell."""
    others = torch.arange(evidence.shape[1]) != label
    rival = windows.outside(evidence[:, others]).sum(0).amax(0) + margin * evidence[:, 0].numel()
    return all(
        (
            scores(torch.where(windows.cells(row), 0.0, evidence[:, label, None]), windows) > best
        ).all()
        for row, best in enumerate(rival)
    )
