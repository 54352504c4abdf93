import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from mmpatchcert import InputError
from mmpatchcert.core.aggregation import Aggregation, any_class_log_odds, quantise
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.combinations import some_combination_wins
from mmpatchcert.core.detectorguard import AlertRule, Evidence
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.threat import ThreatModel
from mmpatchcert.nn.bagnet import BagNet
from tests.core import literal

NO_BOXES = torch.zeros(0, 4)


def tiled(cells, side, shifts):
    starts = torch.stack([(torch.arange(cells) + s) // side * side - s for s in shifts])
    runs = torch.stack([starts, starts + side], -1).clamp(0, cells)
    return Axis(2 * cells, torch.arange(cells).double() * 2 + 1, runs * 2)


def scene(seed):
    """Evidence on a small grid, with a bright object."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 2:
        geometry, aggregation = Geometry(tiled(10, 3, (0, 1)), tiled(12, 4, (0, 2))), Aggregation()
    else:
        geometry = Geometry(Axis.sliding(21, 10, 3, 2), Axis.sliding(25, 12, 3, 2))
        aggregation = Aggregation(4, (2, 3)) if seed % 3 else Aggregation(int(rng.integers(1, 4)))
    x, y = rng.uniform(-1, 9, 2).round(1)
    box = (x, y, x + rng.integers(3, 19), y + rng.integers(3, 16))
    logits = rng.normal(0, 1.5, (len(geometry.rows.footprints), 2, 10, 12))
    logits[:, seed % 2, int(y / 2) : int(box[3] / 2), int(x / 2) : int(box[2] / 2)] += 4
    clusters = ClusterRule(rng.choice([1, 1.5, 2]), int(rng.integers(1, 6)))
    rule = AlertRule(aggregation, clusters, rng.uniform(1, 3), rng.choice([0.5, 1.5]), 0.05)
    threat = ThreatModel(int(rng.integers(1, 6)), int(rng.integers(1, 8)))
    return quantise(torch.tensor(logits)), geometry, rule, threat, box


def test_the_certifier_equals_a_literal_one():
    seen = Counter()
    for seed in range(36):
        values, geometry, rule, threat, box = scene(seed)
        sets = ('overlap', 'overlap', 'centre', 'touch')[seed % 4]
        fast = Evidence(values, geometry, geometry.size, rule, threat).certify(box, sets)
        assert fast == literal.certify(values.numpy(), geometry, rule, threat.size, box, 1, sets), (
            seed
        )
        seen[sum(fast.values())] += 1
    assert seen[0] and seen[5] and len(seen) >= 4  # all kinds of outcome were compared


@pytest.mark.parametrize(('count', 'scenes'), [(2, 14), (3, 16)])
def test_several_patches_equal_brute_force(count, scenes):
    seen, weaker = set(), 0
    for seed in range(scenes):
        rng = np.random.default_rng(seed)
        rows, cols = (4, 6) if count == 2 else (2, 8)
        if seed % 2:
            geometry, window = Geometry(tiled(rows, 2, (0, 1)), tiled(cols, 2, (0, 1))), 1
        else:
            geometry = Geometry(*(Axis.sliding(2 * n, n, 2, 2) for n in (rows, cols)))
            window = 1 + seed % 4 // 2
        values = quantise(torch.tensor(rng.normal(2, 1.5, (1 + seed % 2, 1, rows, cols))))
        rule = AlertRule(
            Aggregation(window), ClusterRule(1.5, int(rng.integers(1, 4))), 2 / window, 0.5
        )
        box, size = (
            (2, 0, int(rng.integers(cols + 2, 2 * cols + 1)), int(rng.integers(4, 10))),
            (2, 2),
        )
        one, several = (
            Evidence(values, geometry, geometry.size, rule, ThreatModel(*size, count=n)).certify(
                box
            )
            for n in (1, count)
        )
        assert several == literal.certify(values.numpy(), geometry, rule, size, box, count), seed
        seen.add(sum(several.values()))
        weaker += one != several
    assert len(seen) >= 2 and weaker >= 2


def test_the_search_over_combinations_misses_no_single_winning_pair():
    for first, second in itertools.combinations(range(0, 37, 3), 2):
        both = lambda lost, a=first, b=second: ~(lost[:, a] & lost[:, b])  # noqa: E731
        assert some_combination_wins(torch.eye(37).bool(), 2, both, chunk=5)
    assert not some_combination_wins(torch.eye(37).bool(), 2, lambda lost: lost.sum(1) < 3, chunk=5)


def around(box, geometry):
    """The largest boxes that miss the object, and some that are no boxes at all."""
    (x1, y1, x2, y2), far = box, 10 * max(geometry.size)
    sides = [
        [-far, -far, x1, far],
        [x2, -far, far, far],
        [-far, -far, far, y1],
        [-far, y2, far, far],
    ]
    empty = [[x1, y1, x1, y2], [x2, y2, x1, y1], [np.nan] * 4, [-np.inf, -np.inf, np.inf, np.inf]]
    return torch.tensor(sides + empty, dtype=torch.float64)


def test_no_logits_and_boxes_defeat_a_certified_object():
    attacked = 0
    for seed in range(30):
        values, geometry, rule, threat, box = scene(seed)
        if not Evidence(values, geometry, geometry.size, rule, threat).certify(box)['anywhere']:
            continue
        attacked += 1
        hits = [
            literal.corrupted(geometry, *at, threat.size)
            for at in literal.placements(geometry, threat.size)
        ]
        for lost in torch.tensor(np.unique(hits, axis=0))[:, :, None]:
            mixed = torch.tensor([-1e30, 0, 3, 1e9, np.inf, np.nan])[torch.randint(6, values.shape)]
            for content in (-mixed.abs(), mixed):
                patched = quantise(torch.where(lost, content, values))
                assert Evidence(patched, geometry, geometry.size, rule, threat).alert(
                    around(box, geometry)
                )
    assert attacked >= 6


def paper_scene(box, **changes):
    geometry = BagNet(width=1).geometry(416, 416)
    values = torch.zeros(1, 1, 48, 48).double()
    x1, y1, x2, y2 = box
    values[..., max(y1 - 32, 0) // 8 : y2 // 8, max(x1 - 32, 0) // 8 : x2 // 8] = 100
    rule = dataclasses.replace(AlertRule(Aggregation(8), ClusterRule(3, 24), 32, 16.5), **changes)
    return Evidence(values, geometry, (416, 416), rule, ThreatModel(32, 32))


def test_the_papers_box_mapping_certifies_an_object_that_a_disjoint_box_hides():
    thin = (192, 96, 224, 320)
    evidence = paper_scene((208, 96, 256, 320))  # objectness reaches a little past the object
    assert evidence.paper_criterion(thin)['anywhere']
    assert not evidence.alert(torch.tensor([[224.0, 64, 264, 352]]))
    assert not any(evidence.certify(thin).values())


def test_an_empty_set_of_placements_takes_the_verdict_for_anywhere():
    whole = (0, 0, 416, 416)
    assert paper_scene(whole).certify(whole)['far']
    assert not paper_scene(whole, threshold=200).certify(whole)['far']
    spot, framed = paper_scene((200, 200, 260, 260)), (5, 5, 411, 411)
    assert spot.certify(framed)['unpatched'] and not spot.certify(framed)['far']
    small = (200, 200, 230, 230)
    verdicts = paper_scene(small, zone=4, clusters=ClusterRule(1, 1), threshold=20).certify(small)
    assert verdicts['unpatched'] and not verdicts['over']


def test_a_non_finite_value_alerts_and_certifies_nothing():
    values, geometry, rule, threat, _ = scene(0)
    evidence = Evidence(values + 50, geometry, geometry.size, rule, threat, finite=False)
    assert evidence.alert(torch.tensor([[0.0, 0, 99, 99]]))
    assert not any(evidence.certify((0, 0, 25, 21)).values())


@pytest.mark.parametrize('aggregation', [Aggregation(8), Aggregation(14, (8, 8))])
@pytest.mark.parametrize('value', [1e9, np.inf, np.nan])
def test_a_wild_corner_leaves_distant_cells_exactly_as_they_were(aggregation, value):
    logits = torch.rand(48, 48, 2) * 60
    clean = aggregation(quantise(logits))
    logits[0, 0] = value
    assert torch.equal(aggregation(quantise(logits))[14:], clean[14:])


def test_classes_outside_the_set_count_as_background():
    logits = torch.tensor([5.0, 0, 0]).view(1, 3, 1, 1)
    assert any_class_log_odds(logits, torch.tensor([True, True, False])) > 5
    assert any_class_log_odds(logits, torch.tensor([False, True, False])) < -5


@pytest.mark.parametrize('seed', range(9))
def test_the_critical_values_give_every_point_of_a_sweep(seed):
    values, geometry, rule, threat, box = scene(seed)
    boxes = torch.tensor([box, (0, 0, 25, 9), (0, 9, 25, 21)])
    scores = torch.tensor([0.75, 0.5, 0.25])
    evidence = Evidence(values, geometry, geometry.size, rule, threat)
    for level in (0.1, 0.25, 0.3, 0.5, 0.6, 0.75, 0.9):
        assert evidence.alert(boxes[scores >= level]) == (
            level > evidence.critical_score(boxes, scores)
        )
    critical = evidence.critical_threshold(boxes[:1])
    for threshold, alerts in ((critical, False), (critical - 1e-9, True))[: 1 + (critical > 0)]:
        moved = dataclasses.replace(rule, threshold=threshold)
        assert Evidence(values, geometry, geometry.size, moved, threat).alert(boxes[:1]) == alerts


def test_min_points_beyond_the_disc_is_refused():
    assert len(ClusterRule(3, 29).disc) == 29
    with pytest.raises(InputError, match='no alert could ever be raised'):
        ClusterRule(3, 30)


def test_smoothing_stays_within_a_tile():
    geometry = Geometry(tiled(10, 3, (0, 1)), tiled(12, 4, (0, 2)))
    scores = torch.rand(2, 1, 10, 12)
    scores[..., 2, :] = scores[..., 3] = torch.nan
    smoothed = geometry.smooth(scores)
    assert smoothed[0, 0, 3, 5] == pytest.approx(scores[0, 0, 3:5, 4:7].mean())
    assert smoothed[0, 0, 3:, 4:].isfinite().all() and smoothed[1, 0, 5:, 6:].isfinite().all()


def test_weak_spots_hold_the_middles_of_exactly_the_defeating_placements():
    compared = 0
    for seed in range(12):
        values, geometry, rule, _, box = scene(seed)
        evidence = Evidence(values, geometry, geometry.size, rule, ThreatModel(3, 5))
        spots = evidence.weak_spots(box)
        for top, left in list(literal.placements(geometry, (3, 5)))[::7] if spots else ():
            lost = torch.tensor(literal.corrupted(geometry, top, left, (3, 5)))[:, None]
            patched = Evidence(values * ~lost, geometry, geometry.size, rule, ThreatModel(3, 5))
            marked = any(x1 <= left + 2 < x2 and y1 <= top + 1 < y2 for x1, y1, x2, y2 in spots)
            assert marked != patched.certify(box)['unpatched']
            compared += marked
    assert compared
