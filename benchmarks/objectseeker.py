"""ObjectSeeker with DETR, beside a plain float32 loop over as many blanked images."""

import argparse
import warnings
from collections import Counter

import torch
from timing import timed

from mmpatchcert import Inferencer
from mmpatchcert.core.placements import PLACEMENT_SETS
from mmpatchcert.det.datasets import VOCDataset
from mmpatchcert.engine.images import read_image


def measure(inferencer: Inferencer, info: dict) -> Counter:
    """The seconds behind the masks and of certification, and the objects that are certified."""
    model, seconds = inferencer.model, []
    defend = type(model).defend
    model.defend = lambda *arguments: seconds.append(timed(defend, model, *arguments)[0])
    evidence = inferencer.images(read_image(info['img_path'])).evidence
    boxes = [item['bbox'] for item in info['instances'] if not item['ignore_flag']]
    certifying, verdicts = timed(lambda: list(map(evidence.certify, boxes)))
    counts = {where: sum(verdict[where] for verdict in verdicts) for where in PLACEMENT_SETS}
    return Counter(masks=sum(seconds), certifying=certifying, objects=len(boxes), **counts)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--ann-file', required=True, help='a list of VOC images')
    parser.add_argument('--limit', type=int, default=10, help='how many of them')
    args = parser.parse_args()
    warnings.simplefilter('ignore')
    dataset = VOCDataset(
        data_root='data/VOCdevkit/VOC2007',
        ann_file=f'ImageSets/Main/{args.ann_file}',
        data_prefix={'sub_data_root': ''},
    )
    runs = {
        'plain loop': Inferencer('objectseeker_detr_voc', precision='float32'),
        'default': Inferencer('objectseeker_detr_voc'),
    }
    plain = runs['plain loop'].model
    plain.prepare()
    plain.detect_in.copies['float32'] = plain.base
    totals = {name: Counter() for name in runs}
    with torch.no_grad():
        for index in range(args.limit):  # in turns, so that a busy host slows both alike
            for name, inferencer in runs.items():
                totals[name].update(measure(inferencer, dataset.get_data_info(index)))
    for name, total in totals.items():
        print(
            f'{name}: {total["masks"] / args.limit:.1f} s, '
            f'{totals["plain loop"]["masks"] / total["masks"]:.2f}x; certification '
            f'{total["certifying"] / total["masks"]:.2%} of that; far, close and over '
            f'{[total[where] for where in PLACEMENT_SETS]} of {total["objects"]} objects'
        )
