"""Time every defense through each interface, beside a baseline, with its peak memory.

It reads VOCdevkit, coco and imagenet from ./data, and prints Markdown tables."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from timing import heading, timed

HERE, DATA = Path(__file__).parent, Path('data')
COMMAND = '-m', 'mmpatchcert'
GUARD, SEEKER = 'detectorguard_detr_voc', 'objectseeker_detr_voc'
CENSOR = 'patchcensor_vit-small_in1k'
RIVALS = 'patchcleanser', 'patchguard', 'patchguard++', 'smoothing'
CLASSIFIERS = CENSOR, *(f'{name}_vit-small_in1k' for name in RIVALS)
IMAGES = 2
FIT_IMAGES = 30


def process(*arguments: object) -> tuple[float, float, str]:
    """The seconds, peak gigabytes and output of a Python process."""

    def run() -> tuple[float, str]:
        with tempfile.TemporaryFile('w+') as errors:
            command = [sys.executable, *map(str, arguments)]
            child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                errors.seek(0)
                sys.exit(errors.read())
        return usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6), output

    seconds, (memory, output) = timed(run)
    return seconds, memory, output


def one_model(config: object, images: list[Path], undefended: bool = False, **settings: object):
    case = dict(config=config, images=images, settings=settings, undefended=undefended)
    return process(HERE / 'one_model.py', json.dumps(case, default=str))


def row(name: str, *values: float) -> None:
    print(f'| {name} | {" | ".join(f"{value:.3g}" for value in values)} |', flush=True)


def drawn(folder: str, count: int = IMAGES) -> list[Path]:
    return random.Random(1).sample(sorted((DATA / folder).iterdir()), count)


def crowded() -> Path:
    coco = json.loads((DATA / 'coco/annotations/instances_val2017.json').read_bytes())
    [(number, _)] = Counter(item['image_id'] for item in coco['annotations']).most_common(1)
    return DATA / f'coco/val2017/{number:012}.jpg'


def python_api(folder: Path) -> None:
    process(HERE / 'large_inputs.py', folder, drawn('VOCdevkit/VOC2007/JPEGImages')[0])
    voc, imagenet = drawn('VOCdevkit/VOC2007/JPEGImages'), drawn('imagenet/val')
    cases = [
        (f'`{GUARD}`', GUARD, voc, {}),
        ('…on a 4K frame', GUARD, [folder / '4k.jpg'], {}),
        ('…on a crowded COCO image', GUARD, [crowded()], {}),
        *((f'…with a patch of {side} px', GUARD, voc, {'patch': side}) for side in (8, 112)),
        (f'`{SEEKER}`', SEEKER, voc[:1], {}),
        ('…on a 4K frame', SEEKER, [folder / '4k.jpg'], {}),
        (f'`{CENSOR}`', CENSOR, imagenet, {}),
        ('…at 384 px', folder / 'vit384.py', imagenet[:1], {}),
        *((f'…with a patch of {side} px', CENSOR, imagenet, {'patch': side}) for side in (8, 112)),
        *((f'`{config}`', config, imagenet, {}) for config in CLASSIFIERS[1:]),
    ]
    heading('`Inferencer`', 'Seconds per image', 'Undefended', 'Peak GB')
    for name, config, images, settings in cases:
        _, memory, output = one_model(config, images, **settings)
        row(name, *json.loads(output.splitlines()[-1]), memory)


def commands(folder: Path) -> None:
    voc, imagenet = drawn('VOCdevkit/VOC2007/JPEGImages'), drawn('imagenet/val')
    plain = {GUARD: one_model(GUARD, voc, True)[0], CENSOR: one_model(CENSOR, imagenet, True)[0]}
    heading(
        f'Whole commands on {IMAGES} images', '`tools/test.py`', 'Peak GB', '`predict`', 'Peak GB',
        'A script with the undefended model',
    )  # fmt: skip
    for config in (GUARD, SEEKER, *CLASSIFIERS):
        detects, where = config in (GUARD, SEEKER), ('--work-dir', folder / config)
        data = ('--ann-file', 'train.txt') if detects else ()
        test = process(HERE.parent / 'tools/test.py', config, *data, '--limit', IMAGES, *where)
        predict = process(*COMMAND, 'predict', config, *(voc if detects else imagenet), *where)
        row(f'`{config}`', *test[:2], *predict[:2], plain[GUARD if detects else CENSOR])


def other(folder: Path) -> None:
    heading('', 'Seconds', 'Peak GB', 'Baseline')
    row('`--help`, beside an empty Python', *process(*COMMAND, '--help')[:2], process('-c', '')[0])
    imports = process('-c', 'import mmpatchcert, mmdet.models, mmpretrain.models')[0]
    demo = process(*COMMAND, 'demo', '--work-dir', folder / 'demo')
    row('`demo`, beside importing the toolboxes', *demo[:2], imports)
    plain = one_model(GUARD, drawn('VOCdevkit/VOC2007/JPEGImages', FIT_IMAGES), True)[0]
    for name in ('fit', 'calibrate'):
        data = '--ann-file', 'train.txt', '--limit', FIT_IMAGES, '--work-dir', folder / name
        taken = process(*COMMAND, name, GUARD, *data)
        row(f'`{name}` on {FIT_IMAGES} images, beside plain DETR on as many', *taken[:2], plain)
    run = folder / 'run'
    data = '--ann-file', 'train.txt', '--limit', 100, '--work-dir', run
    evaluation = process(*COMMAND, 'test', 'detectorguard-bagnet_perfect_voc', *data)[0]
    code = (
        'from mmpatchcert.report.evaluation import *; import sys; write_report(Path(sys.argv[1]))'
    )
    row('Writing a report on 100 images, beside their evaluation with `bagnet`',
        *process('-c', code, run)[:2], evaluation)  # fmt: skip


def rates(_: Path) -> None:
    print(process(HERE / 'rates.py')[2], end='')


PARTS = {part.__name__: part for part in (rates, python_api, commands, other)}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', choices=PARTS)
    only = parser.parse_args().only
    for needed in ('VOCdevkit', 'coco', 'imagenet'):
        if not (DATA / needed).is_dir():
            sys.exit(f'The benchmarks need {DATA / needed}.')
    with tempfile.TemporaryDirectory() as temporary:
        for part in [PARTS[only]] if only else PARTS.values():
            part(Path(temporary))
