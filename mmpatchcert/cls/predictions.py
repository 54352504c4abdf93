"""A defended classifier's prediction as plain data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from mmpretrain.registry import DATASETS

from mmpatchcert.engine.configs import datasets


def _class_names(config: Any) -> list[str]:
    """As the config or its kind of data set states them, else from the data, if that is here."""
    settings = next(datasets(config, 'test'))
    stated = settings.get('classes') or (settings.get('metainfo') or {}).get('classes')
    names = stated or getattr(DATASETS.get(settings['type']), 'METAINFO', {}).get('classes')
    if isinstance(names, (list, tuple)):
        return list(names)
    try:
        return list(DATASETS.build({**settings, 'pipeline': []}).CLASSES or ())
    except OSError:
        return []


class Describer:
    def __init__(self, model: Any, config: Any) -> None:
        self.classes = _class_names(config)
        self.certifies = model.certifies_predictions

    def result(self, sample: Any) -> dict[str, Any]:
        """``label_certified`` says that, if this image is clean, the guarantee holds for its label."""
        label, named = int(sample.pred_label), len(self.classes) == len(sample.pred_score)
        score = float(sample.pred_score[label])
        several = {'verdicts': sample.verdicts} if len(sample.verdicts) > 1 else {}
        return {
            'label': label,
            'class': self.classes[label] if named else None,
            'score': score if math.isfinite(score) else None,
            **{
                key: sample.get(key)
                for key in ('verified', 'dissenting_mask', 'votes')
                if key in sample
            },
            **({'label_certified': sample.evidence[0](label)} if self.certifies else {}),
            **several,
        }

    def canvas(self, pixels: np.ndarray, batch: dict[str, Any]) -> np.ndarray:
        """The classifier's input, which the mask's coordinates refer to."""
        return batch['inputs'][0].expand(3, -1, -1).permute(1, 2, 0).clamp(0, 255).byte().numpy()

    def heat(self, sample: Any) -> None:
        return None
