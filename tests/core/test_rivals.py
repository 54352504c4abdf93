"""The rival defenses' mathematics, against literal readings and exhaustive attackers."""

import itertools

import numpy as np
import pytest
import torch

from mmpatchcert.core import objectseeker, patchguard, smoothing
from mmpatchcert.core.aggregation import quantise
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.patchcleanser import DoubleMasking
from mmpatchcert.core.patchguard_plus import MaskedVotes
from mmpatchcert.core.votes import ABSTAIN, Arithmetic
from mmpatchcert.core.windows import Windows
from tests.core import literal
from tests.core.test_detectorguard import tiled


def pixels(height, width):
    return Geometry(Axis.sliding(height, height, 1, 1), Axis.sliding(width, width, 1, 1))


def double_masking(table, lead=1.0):
    logits = lambda pairs: lead * torch.eye(3)[table[pairs[:, 0], pairs[:, 1]]]  # noqa: E731
    return DoubleMasking(len(table), [Arithmetic(logits, 0.1)], chunk=2)


def test_patchcleanser_has_the_published_masks():
    masks = Masks.covering(pixels(224, 224), (32, 32), 6)
    assert len(masks) == 36 and masks.box(1) == [33, 0, 97, 64] and masks.box(35)[:2] == [160, 160]


def test_double_masking_recovers_the_label_whatever_the_other_masks_vote():
    others = list(itertools.combinations_with_replacement((0, 1, 3), 2))
    for votes in itertools.product(range(3), repeat=len(others)):
        table = torch.ones(4, 4, dtype=torch.long)  # mask 2 hides the patch
        for (first, second), vote in zip(others, votes):
            table[first, second] = table[second, first] = vote
        masking = double_masking(table)
        assert masking.predict() == 1 and masking.certify(1) == (set(votes) == {1})


def test_a_close_vote_still_predicts_but_does_not_certify():
    masking = double_masking(torch.full((3, 3), 2), lead=0.05)
    assert masking.predict() == 2 and not masking.certify(2)


@pytest.mark.parametrize('height', [None, 2])
def test_smoothing_certifies_exactly_what_no_attacker_flips(height):
    geometry, patch, rng = pixels(6, 13), (1, 2), np.random.default_rng(0)
    masks, seen = Masks.keeping(geometry, height, 3), set()
    sights = ~masks.pixels(torch.arange(len(masks)))
    reach = (patch[0] + height - 1 if height else 1) * (patch[1] + 3 - 1)
    for share in np.linspace(0, 0.7, 30):
        label = int(rng.integers(3))
        votes = torch.tensor(
            np.where(rng.random(len(masks)) < share, rng.integers(-1, 4, len(masks)), label)
        )
        safe = True
        for (y, x), rival in itertools.product(literal.placements(geometry, patch), range(4)):
            touched = sights[:, max(y, 0) : y + patch[0], max(x, 0) : x + patch[1]].any(2).any(1)
            attacked = torch.where(touched | (votes == ABSTAIN), rival, votes)
            safe &= int(smoothing.counts(attacked, 4).argmax()) == label
        assert smoothing.certify(votes, label, masks, geometry, patch) == safe
        counts = smoothing.counts(votes, 4) + (votes == ABSTAIN).sum() * (torch.arange(4) != label)
        assert safe or counts[label] - counts[torch.arange(4) != label].max() <= 2 * reach
        seen.add(safe)
    assert seen == {True, False}


VIEWS = {
    'sliding': Geometry(Axis.sliding(15, 7, 3, 2), Axis.sliding(19, 9, 3, 2)),
    'tiled': Geometry(tiled(7, 2, (0, 1)), tiled(9, 2, (0, 1))),
}


def test_patchguard_masks_eight_by_eight_cells_of_bagnet():
    windows = Windows.covering(Geometry(*[Axis.sliding(224, 24, 33, 8)] * 2), (32, 32))
    assert windows.rows.sum((1, 2)).tolist() == [8] * 17


@pytest.mark.parametrize('views', VIEWS)
def test_no_logits_in_the_patch_change_a_certified_label(views):
    geometry, patch, certified = VIEWS[views], (2, 3), []
    windows = Windows.covering(geometry, patch)
    hits = [literal.corrupted(geometry, *at, patch) for at in literal.placements(geometry, patch)]
    for lead in (0.2, 0.6, 1, 1.5, 3):
        logits = torch.randn(len(hits[0]), 3, 7, 9) + torch.tensor([0, lead, 0])[:, None, None]
        recovers = patchguard.certify(quantise(logits), 1, windows, 0)
        alerts = MaskedVotes(logits, windows, 0.5).certify(1, 0)
        certified.append((recovers, alerts))
        for lost in torch.tensor(np.unique(hits, axis=0))[:, :, None]:
            for high in (2.0, 1e9):
                patched = torch.where(
                    lost, torch.tensor([high, -high, high])[:, None, None], logits
                )
                assert not recovers or patchguard.scores(quantise(patched), windows).argmax() == 1
                votes = MaskedVotes(patched, windows, 0.5)
                assert not (alerts and (votes.verified(0) or votes.verified(2)))
    assert certified[0] == (False, False) and certified[-1] == (True, True)


def covered(returned, box):
    sides = returned[:, 2:].minimum(box[2:]) - returned[:, :2].maximum(box[:2])
    return max(sides.clamp(min=0).prod(1).tolist(), default=0) / (box[2:] - box[:2]).prod()


def test_pruning_and_merging_leave_the_assured_share_of_an_object_covered():
    box, whole, proven = torch.tensor([10.0, 10, 30, 30]), torch.tensor([[0, 0, 40, 40]]), set()
    for cover, _ in itertools.product((0, 0.5), range(150)):
        found = (box + torch.randn(4) * (2 if cover else 6))[None]
        evidence = objectseeker.MaskedBoxes(found, whole, (40, 40), 3, (2, 2))
        if not evidence.certify(box.tolist(), cover=cover)['unpatched']:
            continue
        proven.add(cover)
        masked = torch.cat([found, found + torch.randn(4, 4) * 2])
        for side, share in itertools.product(range(4), (0.3, 0.601)):  # a base box on the worst end
            base = found.clone()
            base[0, side] = found[0, side - 2] + share * (found[0, side] - found[0, side - 2])
            left = masked[objectseeker.unheld(masked, base)]
            returned = torch.cat([base, objectseeker.merge(left, torch.rand(len(left)))[0]])
            assert covered(returned, box) > cover
    assert proven == {0, 0.5}


def test_linked_boxes_merge_through_a_chain():
    boxes = torch.tensor([[0.0, 0, 4, 4], [50, 50, 60, 60], [16, 0, 21, 4], [0, 0, 20.6, 5]])
    merged, best = objectseeker.merge(boxes, torch.tensor([0.5, 0.6, 0.9, 0.7]))
    assert merged.tolist() == [[0, 0, 21, 5], [50, 50, 60, 60]] and best.tolist() == [2, 1]


@pytest.mark.parametrize('definition', ['overlap', 'centre', 'touch'])
def test_objectseeker_certifies_the_placements_that_a_good_mask_hides(definition):
    size, rng, seen = (17, 23), np.random.default_rng(0), set()
    parts = torch.tensor(objectseeker.kept_parts(size, 5))
    for _ in range(40):
        patch, (x, y) = tuple(rng.integers(1, 5, 2).tolist()), rng.integers(0, 9, 2).tolist()
        box, good = (x, y, x + 11, y + 8), parts[rng.random(len(parts)) < 0.3]

        def hidden(top, left, good=good, patch=patch):
            apart = (good[:, :2] >= torch.tensor([left + patch[1], top + patch[0]])) | (
                good[:, 2:] <= torch.tensor([left, top])
            )
            return bool(apart.any())

        evidence = objectseeker.MaskedBoxes(
            torch.tensor([box] * len(good)).view(-1, 4), good, size, 5, patch
        )
        expected = literal.verdicts(pixels(*size), patch, box, hidden, definition)
        assert evidence.certify(box, definition) == {'unpatched': bool(len(good)), **expected}
        seen.add(sum(expected.values()))
    assert len(seen) >= 3


def test_a_patch_in_the_input_frame_covers_every_source_pixel_under_it():
    for source, side in itertools.product((97, 304, 500, 1333), (1, 32)):
        starts = np.arange(416 - side + 1) * source
        touched = -(-(starts + side * source) // 416) - starts // 416
        assert (
            objectseeker.source_patch((side, side), (source, 416), (416, 416))[0] >= touched.max()
        )


def test_patchguard_plus_certifies_at_a_high_confidence():
    logits = torch.tensor([0.0, 100])[:, None, None].expand(1, 2, 7, 9)
    assert MaskedVotes(logits, Windows.covering(VIEWS['sliding'], (2, 2)), 0.999).certify(1, 0.05)
