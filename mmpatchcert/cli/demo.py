"""Guard DETR and a ViT on real photographs, and show an alert."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from mmpatchcert.cli.predict import FORMAT_VERSION, summary

DETECTED = 'astronaut.png', 'chelsea.png', 'motorcycle_left.png'
CLASSIFIED = 'chelsea.png', 'coffee.png'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--work-dir', default='work_dirs/demo', help='where to write')


def _hide(detector: Any, path: Path, target: list[float]) -> dict[str, Any]:
    """Predict as if a patch had made the detector miss all that overlaps ``target``."""
    from torchvision.ops import box_iou

    def withhold(_module: Any, _inputs: Any, samples: list) -> None:
        found = samples[0].pred_instances
        apart = box_iou(found.bboxes, found.bboxes.new_tensor([target]))[:, 0] == 0
        samples[0].pred_instances = found[apart]

    with detector.model.base.register_forward_hook(withhold):
        return next(detector.stream(path, overlays=True))


def run(args: argparse.Namespace) -> None:
    import cv2
    import skimage.data

    from mmpatchcert.engine.records import write_atomically, write_json
    from mmpatchcert.inferencer import Inferencer

    photos, work_dir = Path(skimage.data.data_dir), Path(args.work_dir)

    def shown(result: dict[str, Any], suffix: str) -> dict[str, Any]:
        result['image'] = Path(result['image']).name
        print(f'  {result["image"]}: {summary(result)}')
        picture = cv2.imencode('.jpg', result.pop('overlay'))[1].tobytes()
        write_atomically(work_dir / f'{Path(result["image"]).stem}_{suffix}.jpg', [picture])
        return result

    print('DetectorGuard on DETR. "Region certified" means that no 32x32 patch, anywhere, can take')
    print('every box away from that rectangle without an alert.')
    detector = Inferencer('detectorguard_detr_voc')
    frames = detector.stream([photos / name for name in DETECTED], overlays=True)
    detections = [shown(result, 'detected') for result in frames]

    hidden = []
    certified = [
        (r['image'], box) for r in detections for box in r['boxes'] if box['region_certified']
    ]
    for name, item in certified[:1]:
        print(
            f"\nA simulated hiding, with no real patch: DETR's boxes on the {item['class']} are withheld."
        )
        hidden.append(shown(_hide(detector, photos / name, item['box']), 'hidden'))

    print('\nPatchCensor on ViT-S. "Verified" means that every mask votes for this label.')
    classifier = Inferencer('patchcensor-fast_vit-small_in1k')
    frames = classifier.stream([photos / name for name in CLASSIFIED], overlays=True)
    results = {
        'format_version': FORMAT_VERSION,
        'detections': detections,
        'simulated_hiding': hidden,
        'classifications': [shown(result, 'classified') for result in frames],
    }
    write_json(work_dir / 'results.json', results)
    print(f'\nWrote overlays and results.json to {work_dir}')
