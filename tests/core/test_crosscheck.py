import numpy as np
import pytest
import torch

from mmpatchcert.core.aggregation import Aggregation, quantise
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.detectorguard import AlertRule, Evidence
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.threat import ThreatModel


def in_cells(saved, values):
    """A cell is one pixel here, so the stored boxes and positions need no mapping."""
    geometry = Geometry(*(Axis.sliding(side, side, 1, 1) for side in values.shape[-2:]))
    mask = (int(saved['mask']),) * 2 if saved['mask'] else None
    clusters = ClusterRule(float(saved['eps']), int(saved['min_points']))
    rule = AlertRule(
        Aggregation(int(saved['window']), mask), clusters, float(saved['threshold']), 0.5
    )
    return Evidence(
        values, geometry, geometry.size, rule, ThreatModel.of(int(saved['patch_cells']))
    )


@pytest.mark.crosscheck
def test_detectorguard_matches_its_authors_code(shared):
    paths = sorted((shared / 'crosscheck/detectorguard').glob('*.npz'))
    assert paths
    for saved in map(np.load, paths):
        values, patch = (
            quantise(torch.tensor(saved['local_logits'][None, :-1])),
            int(saved['patch_cells']),
        )
        evidence = in_cells(saved, values)
        np.testing.assert_allclose(evidence.objectness, saved['objectness'], atol=3e-3)

        boxes = torch.tensor(saved['boxes'][:, [1, 0, 3, 2]]).float()
        alerts = [evidence.alert(boxes[subset.astype(bool)]) for subset in saved['box_subsets']]
        assert alerts == saved['alerts'].tolist()

        for (top, left), expected in zip(saved['probes'], saved['worst_case']):
            worst = values.clone()
            worst[..., top : top + patch, left : left + patch] = 0
            np.testing.assert_allclose(in_cells(saved, worst).objectness, expected, atol=3e-3)

        placements = evidence.placements
        rows, cols = (
            a.group[patch - 1 : len(a.group) - patch + 1]
            for a in (placements.rows, placements.cols)
        )
        for (top, left, bottom, right), expected, decisive in zip(
            saved['boxes'].tolist(), saved['cluster_survives'], saved['decisive']
        ):
            region = evidence.worst_case.region(
                placements, slice(top, bottom), slice(left, right), evidence.rule.threshold
            )
            survives = (
                np.zeros_like(expected)
                if region is None
                else ~region.defeats[rows][:, cols].numpy()
            )
            assert (survives == expected)[decisive].all()
