"""DetectorGuard written the slow and obvious way, on scikit-learn's DBSCAN."""

import functools
import itertools

import numpy as np
from sklearn.cluster import DBSCAN


def objectness(evidence, window, mask):
    """Of [classes, H, W]."""
    total = np.zeros_like(evidence)
    for y, x in np.ndindex(*(max(side - window + 1, 0) for side in evidence.shape[1:])):
        cells = evidence[:, y : y + window, x : x + window]
        value, count = cells.sum((1, 2)), window**2
        if mask:
            blocks = np.lib.stride_tricks.sliding_window_view(cells, mask, (1, 2))
            value, count = value - blocks.sum((3, 4)).max((1, 2)), count - mask[0] * mask[1]
        total[:, y : y + window, x : x + window] += (value / count)[:, None, None]
    return total.max(0) / window**2


def has_cluster(active, rule):
    return _clustered(tuple(map(tuple, np.argwhere(active))), rule.eps, rule.min_points)


@functools.cache
def _clustered(cells, eps, min_points):
    return bool(cells) and DBSCAN(eps, min_samples=min_points).fit(cells).labels_.max() >= 0


def corrupted(geometry, y, x, size):
    """[views, H, W] for a patch whose first pixel is (y, x)."""
    rows, cols = (
        np.array([[bool(set(range(*run)) & set(range(start, start + side))) for run in view]
                  for view in axis.footprints.tolist()])
        for axis, start, side in ((geometry.rows, y, size[0]), (geometry.cols, x, size[1]))
    )  # fmt: skip
    return rows[:, :, None] & cols[:, None]


def placements(geometry, size):
    return itertools.product(
        *(range(1 - side, pixels) for side, pixels in zip(size, geometry.size))
    )


def kind(top, left, size, box, definition='overlap', image=None):
    x1, y1, x2, y2 = box
    high, wide = min(top + size[0], y2) - max(top, y1), min(left + size[1], x2) - max(left, x1)
    if definition == 'overlap':
        return 'far' if min(high, wide) <= 0 else 'over' if (high, wide) == size else 'close'
    if definition == 'touch':
        near = -high <= image[0] / 10 and -wide <= image[1] / 10
        return 'over' if min(high, wide) > 0 else 'close' if near else 'far'
    y, x = top + size[0] / 2, left + size[1] / 2
    distance = max(y1 - y, y - y2, x1 - x, x - x2)
    return 'over' if distance <= 0 else 'close' if distance <= max(image) * 64 / 416 else 'far'


def verdicts(geometry, size, box, survives, definition='overlap'):
    """For one patch. ``survives`` takes its top and left."""
    return joint_verdicts(geometry, size, box, lambda at: all(survives(*p) for p in at), definition)


def joint_verdicts(geometry, size, box, all_survive, definition):
    """``all_survive`` takes a list of placements."""
    sets, possible = {'far': [], 'close': [], 'over': []}, set()
    for top, left in placements(geometry, size):
        name = kind(top, left, size, box, definition, geometry.size)
        sets[name].append((top, left))
        if 0 <= top <= geometry.size[0] - size[0] and 0 <= left <= geometry.size[1] - size[1]:
            possible.add(name)
    anywhere = all_survive(list(placements(geometry, size)))
    held = {name: anywhere or (name in possible and all_survive(at)) for name, at in sets.items()}
    return {'anywhere': anywhere, **held}


def certify(values, geometry, rule, size, box, count=1, definition='overlap'):
    x1, y1, x2, y2 = box
    y, x = geometry.rows.centres.numpy()[:, None], geometry.cols.centres.numpy()
    inside = (
        (y - rule.zone >= y1)
        & (y + rule.zone <= y2)
        & (x - rule.zone >= x1)
        & (x + rule.zone <= x2)
    )
    known = {}

    def survives(lost):
        if lost.tobytes() not in known:
            views = np.where(lost[:, None], 0, values)
            maps = [objectness(v, rule.aggregation.window, rule.aggregation.mask) for v in views]
            active = np.max(maps, 0) > rule.threshold + rule.margin
            known[lost.tobytes()] = has_cluster(active & inside, rule.clusters)
        return known[lost.tobytes()]

    def all_survive(places):
        hits = np.unique([corrupted(geometry, *at, size) for at in places], axis=0)
        return all(
            survives(np.any(chosen, 0))
            for chosen in itertools.combinations_with_replacement(hits, count)
        )

    held = joint_verdicts(geometry, size, box, all_survive, definition)
    return {'unpatched': survives(np.zeros(values[:, 0].shape, bool)), **held}
