"""Sweeps: one parameter changed at a time, all judged on the evidence of one pass of the networks."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmpatchcert.core.detectorguard import AlertRule
from mmpatchcert.core.threat import ThreatModel
from mmpatchcert.det.objectness import ObjectnessPredictor
from mmpatchcert.errors import InputError

PARAMETERS = 'threshold', 'window', 'eps', 'min_points', 'zone', 'patch', 'patch_count'


class Variant(NamedTuple):
    parameter: str
    value: Any
    rule: AlertRule
    threat: ThreatModel


def variants(
    sweep: Mapping[str, Any], predictor: ObjectnessPredictor, threat: ThreatModel, threshold: float
) -> list[Variant]:
    """``sweep`` maps parameters to their values."""

    def variant(parameter: str, value: Any) -> Variant:
        changes, other = {'threshold': threshold}, threat
        if parameter == 'patch':
            other = ThreatModel.of(value, threat.frame, threat.count)
            value = list(other.size)
        elif parameter == 'patch_count':
            other = dataclasses.replace(threat, count=value)
        elif isinstance(value, (int, float)):
            changes[parameter] = value
        else:
            raise InputError(f'A sweep of {parameter} takes numbers; got {value!r}.')
        return Variant(parameter, value, predictor.rule(other, **changes), other)

    if unknown := sweep.keys() - set(PARAMETERS):
        raise InputError(f'Cannot sweep {min(unknown)!r}; choose from {", ".join(PARAMETERS)}.')
    return [
        variant(parameter, value)
        for parameter, values in sweep.items()
        for value in (
            values if isinstance(values, Sequence) and values != str(values) else [values]
        )
    ]
