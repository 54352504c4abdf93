"""A masked image's vote, which is a function of its unmasked pixels alone in any precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

ABSTAIN = -1

# From mask numbers to their logits ``[masks, classes]``, up to a constant in each row.
Logits = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Arithmetic:
    """One way to compute votes. It decides only those whose top two logits are further apart than
    ``margin``, and than ``relative`` times the top one's distance from the mean."""

    logits: Logits
    margin: float
    relative: float = 0.0


def _logits(arithmetic: Arithmetic, masks: Tensor, chunk: int | None) -> Tensor:
    parts = masks.split(chunk or len(masks))
    return torch.cat([arithmetic.logits(part).float().cpu() for part in parts])


def cast_votes(
    masks: Tensor, ladder: list[Arithmetic], chunk: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each mask's label and its lead. A vote that one arithmetic leaves open goes to the next, by its
    own logits alone, and one that the last leaves open abstains. So does a non-finite one."""
    labels, leads = torch.full((len(masks),), ABSTAIN), torch.zeros(len(masks))
    for arithmetic in ladder:
        undecided = (labels == ABSTAIN).nonzero()[:, 0]
        if not len(undecided):
            break
        logits = _logits(arithmetic, masks[undecided], chunk)
        (best, second), (winner, _) = (part.T for part in logits.topk(2))
        needed = (arithmetic.relative * (best - logits.mean(1))).clamp(min=arithmetic.margin)
        clear = logits.isfinite().all(1) & (best - second > needed)
        labels[undecided[clear]] = winner[clear]
        leads[undecided[clear]] = (best - second)[clear]
    return labels, leads


def settle(
    masks: Tensor, firm: Tensor, ladder: list[Arithmetic], chunk: int | None = None
) -> Tensor:
    """The votes of ``cast_votes`` with the close ones decided too; only a non-finite one abstains.

    A defense that recovers the label predicts from these and certifies from the firm ones. Rounding
    can then move a certified vote under the margin without losing it.
    """
    votes, close = firm.clone(), firm == ABSTAIN
    if close.any():
        logits = _logits(ladder[-1], masks[close], chunk)
        votes[close] = torch.where(logits.isfinite().all(1), logits.argmax(1), ABSTAIN)
    return votes
