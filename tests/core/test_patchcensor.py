import pytest
import torch

from mmpatchcert.core.masks import Masks
from mmpatchcert.core.patchcensor import tally
from mmpatchcert.core.votes import ABSTAIN, Arithmetic, cast_votes
from tests.core.test_masks import square

MASKS = Masks.covering(square(), (32, 32))


def table(logits, asked, margin=1e-3):
    def look_up(masks):
        asked.extend(masks.tolist())
        return logits[masks]

    return Arithmetic(look_up, margin)


def agreeing():
    return torch.tensor([0.0, 5, 0]) + torch.rand(144, 3)


@pytest.mark.parametrize('chunk', [1, 8, 200])
def test_a_verified_image_was_asked_of_every_mask_once(chunk):
    asked = []
    assert tally(1, MASKS, [table(agreeing(), asked)], chunk).dissenter is None
    assert sorted(asked) == list(range(144))


def test_masks_that_fit_one_chunk_take_one_pass():
    passes, logits = [], agreeing()
    tally(1, MASKS, [Arithmetic(lambda masks: passes.append(masks) or logits[masks], 1e-3)], 144)
    assert len(passes) == 1


@pytest.mark.parametrize(
    'vote', [[9, 0, 0], [0, torch.nan, 0], [0, torch.inf, 0], [0, 5, 5 - 1e-4]]
)
def test_one_wrong_non_finite_or_tied_vote_dissents(vote):
    for mask in range(0, 144, 11):
        logits = agreeing()
        logits[mask] = torch.tensor(vote)
        assert tally(1, MASKS, [table(logits, [])], 8).dissenter == mask


def test_it_stops_at_a_disagreement_unless_asked_for_every_vote():
    asked, logits = [], agreeing()
    assert tally(0, MASKS, [table(logits, asked)], 8).dissenter in asked and len(asked) <= 8
    assert tally(0, MASKS, [table(logits, [])], 8, every_mask=True).votes == [1] * 144


def test_only_close_votes_are_cast_again():
    coarse = torch.tensor([[3.0, 0], [0.5, 0], [0.1, 0], [torch.nan, 0]])
    fine, asked = torch.tensor([[0.0, 9], [0, 0.2], [0, 0], [1, 0]]), []
    labels, _ = cast_votes(torch.arange(4), [table(coarse, [], 1), table(fine, asked)])
    assert labels.tolist() == [0, 1, ABSTAIN, 0] and asked == [1, 2, 3]
