"""PatchGuard++ (Xiang and Mittal, 2021): PatchCensor's unanimity, on masks in feature space.

Each window votes with the mean logits outside it. An image is *verified* unless a confident vote
disagrees with the unmasked prediction, and certified for a label when every vote is confident and for
that label. Some window holds all that a patch corrupts, and its vote stays as it was.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmpatchcert.core.aggregation import quantise
from mmpatchcert.core.windows import Windows


class MaskedVotes:
    """
    Args:
        logits: Local ones, ``[views, classes, H, W]``.
        confidence: The probability from which a vote counts.
    """

    def __init__(self, logits: Tensor, windows: Windows, confidence: float) -> None:
        self.finite = bool(logits.isfinite().all())
        self.level = float(torch.tensor(confidence, dtype=torch.float64).logit())
        exact = quantise(logits) - quantise(-logits)
        cells = windows.outside(torch.ones_like(exact[:, :1])).sum(0).clamp(min=1)
        means = (windows.outside(exact).sum(0) / cells).flatten(1)
        (best, second), (self.votes, _) = means.topk(2, 0)
        self.leads = best - second
        self.log_odds = best - means.scatter(0, self.votes[None], -torch.inf).logsumexp(0)

    def verified(self, prediction: int) -> bool:
        dissent = (self.votes != prediction) & (self.log_odds >= self.level)
        return self.finite and not dissent.any()

    def certify(self, label: int, margin: float) -> bool:
        """Whether every patch leaves ``label`` or an alert, with ``margin`` to spare in the logits."""
        firm = torch.minimum(self.leads, self.log_odds - self.level) > margin
        return self.finite and bool((firm & (self.votes == label)).all())
