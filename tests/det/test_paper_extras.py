"""Sweeps, breakdowns, and the auxiliary classifier."""

import numpy as np
import pytest
from mmengine.config import Config

from mmpatchcert import InputError
from mmpatchcert.det.objectness import ObjectnessPredictor
from tests import toys
from tests.det.test_detectorguard import BOX, IMAGE, scripted


def test_a_sweep_equals_separate_runs_and_runs_the_network_once(trained, tmp_path, monkeypatch):
    points = {
        'threshold': (0, 'threshold=0'),
        'window': (8, 'rule.window=8'),
        'eps': (3, 'rule.eps=3'),
        'min_points': (9, 'rule.min_points=9'),
        'patch': (120, 'patch=120'),
        'patch_count': (3, 'patch_count=3'),
    }
    calls, original = [], ObjectnessPredictor.local_logits
    monkeypatch.setattr(
        ObjectnessPredictor, 'local_logits', lambda *args: calls.append(1) or original(*args)
    )
    sweep = [f'{name}={value}' for name, (value, _) in points.items()]
    swept = toys.evaluate(trained, tmp_path / 'all', '--patch', 64, '--sweep', *sweep)
    assert len(calls) == 7
    outcomes = set()
    for name, (_, option) in points.items():
        alone = toys.evaluate(trained, tmp_path / name, '--patch', 64, '--guard-options', option)
        (row,) = swept['by'][name]
        assert row['metrics'].items() <= alone['metrics'].items(), name
        outcomes.add(str(row['counts']))
    assert len(outcomes) >= 2


def test_classes_and_sizes_add_up_and_the_sets_can_be_redefined(trained, tmp_path):
    results = toys.evaluate(trained, tmp_path, '--placement-sets', 'touch', '--patch', 32, 120)
    assert results['protocol']['placement_sets'] == 'touch'
    assert [row['name'] for row in results['by']['class']] == ['red', 'blue']
    assert [row['name'] for row in results['by']['patch']] == ['32x32', '120x120']
    for table in ('class', 'object_size'):
        counts = [row['counts']['certified_recall'] for row in results['by'][table]]
        assert np.sum(counts, 0).tolist() == results['counts']['certified_recall']
    assert results['by']['object_size'][0]['counts']['certified_recall'] == [0, 4]


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        ({'sweep': {'colour': [1]}}, 'Cannot sweep'),
        ({'sweep': {'eps': ['wide']}}, 'takes numbers'),
        ({'sweep': {'min_points': [2, 99]}}, 'no alert could ever'),
        ({'patch_count': 4}, 'At most 3'),
        ({'auxiliary': {'checkpoint': 'a.pth'}}, 'auxiliary takes'),
    ],
)
def test_bad_settings_are_refused_before_any_work(trained, settings, message):
    with pytest.raises(InputError, match=message):
        scripted(trained, **settings)


@pytest.fixture(scope='module')
def auxiliary(colours, tmp_path_factory):
    """A classifier whose labels are blue and red."""
    folder = tmp_path_factory.mktemp('auxiliary')
    toys.run('train', colours, '--work-dir', folder)
    return {'config': str(colours), 'checkpoint': str(folder / 'epoch_4.pth')}


def test_the_auxiliary_classifier_relabels_and_filters_before_matching(trained, auxiliary):
    def result(classes):
        return scripted(trained, [BOX], [0.9], auxiliary={**auxiliary, 'classes': classes})(IMAGE)[
            0
        ]

    relabelled, filtered = result(['red', 'blue']), result(['blue', 'background'])
    assert not relabelled['alert'] and [box['class'] for box in relabelled['boxes']] == ['blue']
    assert filtered['alert'] and all(box['flagged'] for box in filtered['boxes'])
    with pytest.raises(InputError, match='None of the auxiliary'):
        result(['cat', 'dog'])


def test_base_ap_is_without_the_auxiliary_classifier(trained, colours, auxiliary, tmp_path):
    config = Config.fromfile(trained)
    config.model.auxiliary = {**auxiliary, 'classes': ['red', 'blue']}  # so every label is wrong
    config.dump(tmp_path / 'swapped.py')
    metrics = toys.evaluate(tmp_path / 'swapped.py', tmp_path)['metrics']
    assert (metrics['ap50_base'], metrics['ap50'], metrics['certified_recall']) == (1, 0, 0)
