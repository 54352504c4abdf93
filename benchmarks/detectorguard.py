"""DetectorGuard's certification and objectness pass, beside its authors' code."""

import random
from functools import partial

import numpy as np
import torch
from sklearn.cluster import DBSCAN
from timing import median_time, parser_with_peer, timed

from mmpatchcert import Inferencer
from mmpatchcert.core.aggregation import Aggregation, quantise
from mmpatchcert.core.clusters import ClusterRule
from mmpatchcert.core.detectorguard import AlertRule, Evidence
from mmpatchcert.core.threat import ThreatModel
from mmpatchcert.engine.images import list_files, read_image
from mmpatchcert.nn.bagnet import BagNet

RULES = {
    'clip': AlertRule(Aggregation(8), ClusterRule(3, 24), 32, 16.5),
    'mask': AlertRule(Aggregation(14, (8, 8)), ClusterRule(3, 28), 10, 16.5),
}
# In cells. Each gets the lowest level at which it certifies, so that no position ends the search.
OBJECTS = {'middling': (12, 12, 34, 34), 'large': (2, 2, 46, 46)}


def logits_for(cells: tuple[int, ...], level: float) -> np.ndarray:
    logits = np.random.default_rng(0).normal(0, 10, (48, 48, 21)).astype(np.float32)
    logits[cells[0] : cells[2], cells[1] : cells[3], 3] += level
    return logits


def theirs(logits: np.ndarray, cells: tuple[int, ...], mode: str) -> bool:
    from utils.defense import check_vul, gen_obj_map

    rule = RULES[mode]
    window, dbscan = rule.aggregation.window, DBSCAN(3, min_samples=rule.clusters.min_points)
    for y, x in np.ndindex(41, 41):
        worst = gen_obj_map(logits, window, (0, 0), mode, [np.array([y, x, y + 8, x + 8])], 8)
        if check_vul(worst, rule.threshold, cells, dbscan, window):
            return False
    return True


def ours(geometry: object, logits: np.ndarray, cells: tuple[int, ...], mode: str) -> bool:
    values = quantise(torch.from_numpy(logits).permute(2, 0, 1)[None, :-1])
    evidence = Evidence(values, geometry, (416, 416), RULES[mode], ThreatModel(32, 32))
    top, left, bottom, right = (8 * cell for cell in cells)
    return evidence.certify((left, top, right + 25, bottom + 25))['anywhere']


def certification() -> None:
    certify = partial(ours, BagNet(width=1).geometry(416, 416))
    for mode in RULES:
        for name, cells in OBJECTS.items():
            level = next(n for n in range(5, 200, 5) if certify(logits_for(cells, n), cells, mode))
            case = logits_for(cells, level), cells, mode
            fast, (slow, agreed) = median_time(certify, *case), timed(theirs, *case)
            print(
                f'{mode}, {name}: {slow:.1f} s, ours {fast:.4f} s, {slow / fast:.0f}x; same verdict: {agreed}'
            )


def objectness(paths: list) -> None:
    from utils.bagnet import bagnet33

    bagnet, letterbox = bagnet33(aggregation='none').eval(), torch.randn(1, 3, 416, 416)
    names = 'fast', 'default', 'strong', 'bagnet'
    passes = [Inferencer('detectorguard_perfect_voc', objectness=n).model.observe for n in names]
    times = [
        [timed(bagnet, letterbox)[0], *(timed(observe, image)[0] for observe in passes)]
        for image in map(read_image, [paths[0], *paths])
    ]
    slow, *ours = np.mean(times[1:], 0)
    print(f"The authors' BagNet-33: {slow:.3f} s")
    for name, seconds in zip(names, ours):
        print(f'{name}: {seconds:.3f} s, {seconds / slow:.2f} of it')


if __name__ == '__main__':
    parser = parser_with_peer(__doc__, 'inspire-group/DetectorGuard')
    parser.add_argument('--no-certification', action='store_true', help='time only the objectness')
    args = parser.parse_args()
    with torch.no_grad():
        objectness(random.Random(0).sample(list_files(args.images), args.count))
        if not args.no_certification:
            certification()
