"""PatchCleanser (Xiang et al., 2022): two rounds of masking recover the label.

An image is certified for a label when every pair of masks votes for it. Some mask hides any given
patch. That mask still gets the label under every second mask, so it wins if it is in the minority, and
as a second mask it refutes every other claim.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmpatchcert.core.votes import ABSTAIN, Arithmetic, cast_votes, settle


class DoubleMasking:
    """The votes on one image.

    Args:
        masks: How many there are.
        ladder: Its logits take pairs of mask numbers ``[pairs, 2]``, and hide both masks of each.
        chunk: How many votes to cast before looking for a disagreement.
    """

    def __init__(self, masks: int, ladder: list[Arithmetic], chunk: int) -> None:
        self.ladder, self.chunk = ladder, chunk
        singles = torch.arange(masks)[:, None].expand(-1, 2)
        self.firm, self.leads = cast_votes(singles, ladder, chunk)
        self.first_round = settle(singles, self.firm, ladder, chunk)

    def _all_vote(self, pairs: Tensor, label: int, firmly: bool) -> bool:
        """The pairs whose masks alone came closest to another label go first, which only saves time."""
        for chosen in pairs[self.leads[pairs].sum(1).argsort(stable=True)].split(self.chunk):
            votes = cast_votes(chosen, self.ladder)[0]
            if ((votes if firmly else settle(chosen, votes, self.ladder)) != label).any():
                return False
        return True

    def predict(self) -> int:
        """``ABSTAIN`` only if no mask leaves the classifier finite."""
        votes = self.first_round
        if (votes == ABSTAIN).all():
            return ABSTAIN
        majority = int(votes[votes != ABSTAIN].bincount().argmax())
        numbers = torch.arange(len(votes))
        for mask in numbers[(votes != majority) & (votes != ABSTAIN)]:
            pairs = torch.cartesian_prod(mask[None], numbers[numbers != mask])
            if self._all_vote(pairs, int(votes[mask]), firmly=False):
                return int(votes[mask])
        return majority

    def certify(self, label: int) -> bool:
        """Whether the prediction is ``label`` under every patch."""
        pairs = torch.combinations(torch.arange(len(self.firm)))
        return bool((self.firm == label).all()) and self._all_vote(pairs, label, firmly=True)
