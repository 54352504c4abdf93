"""Choosing the objectness threshold for a false alert rate."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmpatchcert.det.examples import Example
from mmpatchcert.det.objectness_file import read_objectness, write_objectness
from mmpatchcert.engine.console import notice, progress
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.engine.intervals import upper_bound
from mmpatchcert.engine.records import set_aside, write_atomically
from mmpatchcert.errors import InputError

FALSE_ALERT_RATE = 0.015
MIN_IMAGES = 10


def reachable_rate(
    target: float | None, images: int, default: float = FALSE_ALERT_RATE, what: str = 'false alerts'
) -> float:
    """A new image tops all of n others once in n + 1 times, so no lower rate can be aimed for.
    A stated target is met or refused; the default one gives way, and says so."""
    rate = default if target is None else target
    if not 0 < rate < 1:
        raise InputError(f'The rate of {what} is a fraction between 0 and 1; got {rate}.')
    needed = max(math.ceil(1 / rate - 1e-9) - 1, MIN_IMAGES)
    if images >= needed:
        return rate
    few = f'Too few images to calibrate for {rate:.2%} {what}: {images}, where {needed} are needed.'
    if target is not None or images < MIN_IMAGES:
        raise InputError(f'{few} Add images{", or raise the rate" * (images >= MIN_IMAGES)}.')
    notice(f'{few} Aiming for {1 / (images + 1):.2%} instead.')
    return 1 / (images + 1)


def choose_threshold(critical: Sequence[float], rate: float) -> float:
    """The lowest threshold at which a new image alerts with probability ``rate`` or less (a conformal
    quantile). An image alerts at the thresholds below its ``critical`` one."""
    allowed = math.floor(rate * (len(critical) + 1) + 1e-9) - 1
    threshold = max(sorted(critical, reverse=True)[allowed], 0.0)
    if not math.isfinite(threshold):
        raise InputError('A network gives non-finite values on these images, which always alerts.')
    return threshold


def calibrate(
    config: Any, examples: Sequence[Example], target: float | None, path: Path
) -> dict[str, Any]:
    """Write the config's objectness weights to ``path``, with a threshold chosen on clean images."""
    rate = reachable_rate(target, len(examples))
    config = copy.deepcopy(config)
    config['model']['threshold'] = 0  # the critical values do not depend on it
    guarded = ImageModel(config)
    model: Any = guarded.model
    critical = []
    for example in progress(examples, len(examples), 'Calibrating'):
        sample = guarded(example['img_path'], **example)
        returned = sample.pred_instances
        critical.append(
            sample.evidence.critical_threshold(returned.bboxes[~returned.flagged].cpu())
        )
    threshold = choose_threshold(critical, rate)
    alerts = sum(value > threshold for value in critical)
    calibration = {
        'threshold': threshold,
        'target': rate,
        'images': len(critical),
        'alerts': alerts,
        'upper_bound': upper_bound(alerts, len(critical)),
        'classes': [model.classes[label] for label in model.known_labels],
        'detector': type(model.base).__name__,
        'score_thr': model.score_thr,
    }
    weights, stored = read_objectness(model.objectness)
    described = {**stored, **model.predictor.description, 'classes': model.predictor.classes}
    set_aside([path, path.with_name('guarded.py')])
    write_objectness(path, weights, {**described, 'calibration': calibration})
    return calibration


def write_config(config: Any, folder: Path, **settings: Any) -> Path:
    """Write ``guarded.py``: the whole config with these settings of its model. An ``objectness`` file
    lies in the same folder, and is found wherever that moves."""
    config = copy.deepcopy(config)
    for key in ('work_dir', 'launcher', 'resume'):
        config.pop(key, None)
    config['model'].pop('threshold', None)
    config['model'].update(settings)
    text, name = config.pretty_text, settings.get('objectness')
    path = folder / 'guarded.py'
    located = text.replace(f"objectness='{name}'", f'objectness=r"{{{{fileDirname}}}}/{name}"')
    write_atomically(path, [located.encode()])
    return path
