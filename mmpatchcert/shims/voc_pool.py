"""MMDetection scores VOC in a pool of processes. Unless they are forked, they lack the other shims and
cannot import it, and the pool then waits for ever."""

from __future__ import annotations

from multiprocessing.pool import ThreadPool

from mmdet.evaluation.functional import mean_ap


def score_in_threads() -> None:
    mean_ap.Pool = ThreadPool
