"""Proportions with 95% intervals."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv


def upper_bound(count: float, total: float, tail: float = 0.05) -> float:
    """Clopper and Pearson's one-sided bound."""
    return 1.0 if count >= total else float(betaincinv(count + 1, total - count, 1 - tail))


class Figures:
    """The ``metrics``, ``counts`` and ``intervals`` of a result."""

    def __init__(self) -> None:
        self.metrics: dict[str, float | None] = {}
        self.counts: dict[str, list[int]] = {}
        self.intervals: dict[str, list[float] | None] = {}

    def add(
        self, name: str, hits: ArrayLike, among: ArrayLike, images: ArrayLike | None = None
    ) -> None:
        """The share of the items in the mask ``among`` that are ``hits``.

        Objects of one image succeed and fail together. With ``images``, the image of each item, the
        interval is taken at the effective sample size (Korn and Graubard).
        """
        among = np.broadcast_to(np.asarray(among, bool), np.shape(hits))
        wins = np.asarray(hits, bool)[among]
        self.counts[name] = [int(wins.sum()), wins.size]
        self.metrics[name] = self.intervals[name] = None
        if not wins.size:
            return
        share, size = float(wins.mean()), float(wins.size)
        if images is not None:
            groups = np.asarray(images, int)[among]
            variance = (np.bincount(groups, wins - share) ** 2).sum() / size**2
            effective = share * (1 - share) / variance if variance > 1e-12 else len(set(groups))
            size = min(size, effective)
        self.metrics[name] = share
        self.intervals[name] = [
            1 - upper_bound((1 - share) * size, size, 0.025),
            upper_bound(share * size, size, 0.025),
        ]

    def as_dict(self) -> dict[str, Any]:
        return {'metrics': self.metrics, 'counts': self.counts, 'intervals': self.intervals}
