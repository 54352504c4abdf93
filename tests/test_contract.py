import pytest

from mmpatchcert import InputError
from mmpatchcert.core.placements import AxisPlacements
from mmpatchcert.guard import DEFENSES
from tests.contract import CASES, Classifying, Detecting, attacks


def test_every_defense_has_a_case():
    assert DEFENSES.keys() <= CASES.keys()


@pytest.mark.parametrize('name', CASES)
def test_no_placement_or_content_breaks_a_certificate(name, tmp_path):
    held = list(attacks(CASES[name](tmp_path)))
    assert len(held) > 300 and all(held)


@pytest.mark.parametrize('name', CASES)
def test_a_certificate_loosened_by_one_pixel_is_broken(name, tmp_path, monkeypatch):
    exact = AxisPlacements.along
    monkeypatch.setattr(AxisPlacements, 'along', lambda axis, size: exact(axis, max(size - 1, 1)))
    assert not all(attacks(CASES[name](tmp_path)))


@pytest.mark.parametrize('name', sorted(DEFENSES.keys() - {'detectorguard'}))
def test_two_patches_are_refused_where_they_cannot_be_certified(name):
    with pytest.raises(InputError, match='cannot certify 2 patches'):
        if DEFENSES[name][0] == 'det':
            Detecting(defense=name, patch_count=2)
        else:
            Classifying((2, 2), (8, 8), defense=name, patch_count=2)


@pytest.mark.parametrize('name', [name for name, (task, _) in DEFENSES.items() if task == 'cls'])
def test_a_patch_too_large_to_certify_is_refused(name):
    with pytest.raises(InputError, match='smaller patch'):
        next(Classifying((16, 16), (16, 16), defense=name).claims())
