"""A guarded detector's prediction as plain data."""

from __future__ import annotations

from typing import Any

import numpy as np


class Describer:
    def __init__(self, model: Any, config: Any) -> None:
        self.classes = model.classes

    def result(self, sample: Any) -> dict[str, Any]:
        """A box is ``region_certified`` when, if this frame is clean, any patch leaves an alert or a
        box that overlaps this rectangle."""
        found, alert = sample.pred_instances, sample.get('alert', False)
        mark = 'flagged' if 'alert' in sample else 'recovered'
        columns = (found[key].tolist() for key in ('bboxes', 'scores', 'labels', mark))
        boxes = [
            {
                'box': box,
                'score': score,
                'label': label,
                'class': self.classes[label],
                'flagged': False,
                mark: marked,
                'region_certified': not alert and sample.evidence.certify(box)['anywhere'],
            }
            for box, score, label, marked in zip(*columns)
        ]
        return {'alert': alert, 'boxes': boxes}

    def canvas(self, pixels: np.ndarray, batch: dict[str, Any]) -> np.ndarray:
        """The picture that the result's coordinates refer to."""
        return pixels

    def heat(self, sample: Any) -> np.ndarray | None:
        """``[height, width]`` over the input: each pixel's objectness, with the threshold at 1."""
        if 'alert' not in sample:
            return None
        evidence = sample.evidence
        rows, cols = (
            np.abs(np.arange(axis.pixels)[:, None] + 0.5 - axis.centres.numpy()).argmin(1)
            for axis in (evidence.geometry.rows, evidence.geometry.cols)
        )
        return evidence.objectness.numpy()[rows][:, cols] / max(evidence.rule.threshold, 1e-6)
