"""PatchCensor: an image is *verified* when every mask votes for its unmasked prediction.

It is *certified* when it is verified and that prediction is right. Some mask hides any given patch,
and that mask's vote is a function of the other pixels alone. So a patched version of a certified image
gets the same vote there, and is either given the same label or not verified.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from mmpatchcert.core.masks import Masks
from mmpatchcert.core.votes import Arithmetic, cast_votes


@dataclass(frozen=True)
class Tally:
    """
    Attributes:
        dissenter: A mask that did not vote for the prediction; ``None`` if the image is verified.
        votes: Of each mask, if all were cast.
    """

    dissenter: int | None
    votes: list[int] | None


def _likeliest(shape: tuple[int, int], leads: Tensor, count: int) -> Tensor:
    """The next masks to try, given the leads so far (NaN where unknown). The order only saves time:
    first a spread over the image, then the neighbours of the weakest votes."""
    if count >= len(leads):
        return torch.arange(len(leads))
    places = torch.cartesian_prod(*((torch.arange(side) + 0.5) / side for side in shape))
    cast = ~leads.isnan()
    if cast.any():
        nearness = torch.cdist(places[~cast], places[cast]).pow(-4)
        expected = nearness @ leads[cast] / nearness.sum(1)
        return (~cast).nonzero()[expected.argsort(stable=True)[:count], 0]
    # Objects tend to lie in the middle, so a sunflower spiral starts there.
    turn = torch.arange(count)
    spiral = torch.polar(0.4 * (turn / count).sqrt(), turn * 2.4)
    return torch.cdist(torch.view_as_real(spiral) + 0.5, places).argmin(1).unique()


def tally(
    prediction: int, masks: Masks, ladder: list[Arithmetic], chunk: int, every_mask: bool = False
) -> Tally:
    """Cast votes, ``chunk`` at a time, until one disagrees with ``prediction``."""
    votes, leads = torch.full((len(masks),), prediction), torch.full((len(masks),), torch.nan)
    while leads.isnan().any() and (every_mask or bool((votes == prediction).all())):
        chosen = _likeliest(masks.shape, leads, chunk)
        votes[chosen], leads[chosen] = cast_votes(chosen, ladder)
    dissent = (votes != prediction).nonzero()[:, 0]
    return Tally(int(dissent[0]) if len(dissent) else None, votes.tolist() if every_mask else None)
