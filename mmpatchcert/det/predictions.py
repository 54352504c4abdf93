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
        found = sample.pred_instances
        columns = (found[key].tolist() for key in ('bboxes', 'scores', 'labels', 'flagged'))
        boxes = [
            {
                'box': box,
                'score': score,
                'label': label,
                'class': self.classes[label],
                'flagged': flagged,
                'region_certified': not sample.alert and sample.evidence.certify(box)['anywhere'],
            }
            for box, score, label, flagged in zip(*columns)
        ]
        return {'alert': sample.alert, 'boxes': boxes}

    def canvas(self, pixels: np.ndarray, batch: dict[str, Any]) -> np.ndarray:
        """The picture that the result's coordinates refer to."""
        return pixels

    def heat(self, sample: Any) -> np.ndarray:
        """``[height, width]`` over the input: each pixel's objectness, with the threshold at 1."""
        evidence = sample.evidence
        rows, cols = (
            np.abs(np.arange(axis.pixels)[:, None] + 0.5 - axis.centres.numpy()).argmin(1)
            for axis in (evidence.geometry.rows, evidence.geometry.cols)
        )
        return evidence.objectness.numpy()[rows][:, cols] / max(evidence.rule.threshold, 1e-6)
