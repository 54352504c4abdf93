"""Choosing ObjectSeeker's two score thresholds on clean images."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch

from mmpatchcert.det.calibration import choose_threshold, reachable_rate
from mmpatchcert.det.examples import Example, detect
from mmpatchcert.det.matching import match
from mmpatchcert.det.run import threshold_for
from mmpatchcert.det.transforms import annotations_of
from mmpatchcert.engine.console import progress
from mmpatchcert.engine.images import read_image
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.engine.intervals import upper_bound
from mmpatchcert.errors import InputError

EXTRA_BOX_RATE = 0.2
LOWEST_MASKED_THR = 0.3


def _base_threshold(guarded: ImageModel, examples: Sequence[Example], recall: float) -> float:
    """The highest at which the base boxes find this share of the labelled objects."""
    if not 0 < recall <= 1 or 'instances' not in examples[0]:
        raise InputError('--clean-recall is a fraction up to 1, and needs labels (--ann-file).')
    levels: list[float] = []
    for example in progress(examples, len(examples), 'Detecting'):
        image = read_image(example['img_path'])
        truth, found = (
            annotations_of(example, image.shape[:2]),
            detect(guarded, image).cpu().numpy(),
        )
        found_at = match(found.bboxes.astype(float), found.scores, found.labels, truth, 'voc')[1]
        levels += found_at[~truth['ignored']].tolist()
    if (threshold := threshold_for(levels, recall)) is None:
        raise InputError(
            f'Clean recall {recall:g} is out of reach: the detector finds '
            f'{sum(map(math.isfinite, levels))} of the {len(levels)} objects.'
        )
    return threshold


@torch.no_grad()
def calibrate_objectseeker(
    config: Any, examples: Sequence[Example], target: float | None, clean_recall: float | None
) -> dict[str, Any]:
    """``masked_thr`` is the lowest at which a share ``target`` of clean images gain a box.
    ``score_thr`` is the config's, or the one for ``clean_recall``."""
    rate = reachable_rate(target, len(examples), EXTRA_BOX_RATE, 'extra boxes')
    config = copy.deepcopy(config)
    config['model']['masked_thr'] = LOWEST_MASKED_THR
    guarded = ImageModel(config)
    model: Any = guarded.model
    if clean_recall is not None:
        model.score_thr = _base_threshold(guarded, examples, clean_recall)
    critical = []
    for example in progress(examples, len(examples), 'Calibrating'):
        returned = guarded(example['img_path']).pred_instances
        critical.append(
            max(returned.scores[returned.recovered].tolist(), default=LOWEST_MASKED_THR)
        )
    threshold = choose_threshold(critical, rate)
    if threshold >= 1:
        raise InputError('Too many extra boxes have score 1 for any threshold to meet this rate.')
    gained = sum(value > threshold for value in critical)
    return {
        'masked_thr': threshold,
        'score_thr': model.score_thr,
        'target': rate,
        'images': len(critical),
        'gained': gained,
        'upper_bound': upper_bound(gained, len(critical)),
    }
