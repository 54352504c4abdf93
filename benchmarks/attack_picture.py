"""Make the README's picture: a real patch hides a cat from DETR, and DetectorGuard alerts."""

import argparse
import warnings
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from mmpatchcert import Inferencer
from mmpatchcert.attacks.patch import Goal, optimise, place
from mmpatchcert.det.victims import LabelledObject
from mmpatchcert.engine.images import read_image
from mmpatchcert.report.overlays import draw

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--patch', type=int, default=128)
    parser.add_argument('--out', default='docs/attack.jpg')
    args = parser.parse_args()
    warnings.simplefilter('ignore')
    detector = Inferencer('detectorguard_detr_voc', patch=args.patch)
    detector.model.requires_grad_(False)
    clean = read_image(Path(skimage.data.data_dir, 'chelsea.png'))
    before = detector(clean)[0]
    cat = next(box for box in before['boxes'] if box['class'] == 'cat')
    victim = LabelledObject(detector.images, clean, cat['box'], cat['label'])

    def predicted(image):
        return next(detector.stream(image.permute(1, 2, 0).numpy(), overlays=True))

    def hidden(image):
        return all(box['flagged'] for box in predicted(image)['boxes'])

    goal = Goal(lambda image: victim.box_loss(image, 0), hidden)
    patched = optimise(goal, victim.image, place(goal, victim.image, victim.size, 1), 300)
    after = predicted(patched)
    if not (hidden(patched) and after['alert']):
        raise SystemExit('The patch did not hide the cat; try a larger one.')
    panels = draw(clean, before), patched.permute(1, 2, 0).numpy(), after['overlay']
    gaps = ((0, 0), (3, 3), (0, 0))
    cv2.imwrite(args.out, np.hstack([np.pad(panel, gaps, constant_values=255) for panel in panels]))
