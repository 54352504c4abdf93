"""Set a defended detector's thresholds on clean images."""

from __future__ import annotations

import argparse
import copy
from pathlib import Path
from typing import Any

from mmpatchcert.cli import options
from mmpatchcert.errors import InputError
from mmpatchcert.guard import defense_of, task_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        '--images', metavar='DIR', help='a folder of clean images; no labels needed'
    )
    options.add_data(parser)
    options.add_false_alert_rate(parser)
    add = parser.add_argument_group('ObjectSeeker').add_argument
    add('--extra-box-rate', type=float, metavar='FRACTION',
        help='the share of clean images that may gain a box (default: 0.2)')  # fmt: skip
    add('--clean-recall', type=float, metavar='FRACTION',
        help='also choose the base score threshold, for this recall')  # fmt: skip


def load_detector(args: argparse.Namespace, folder: str) -> Any:
    config = options.load_config(args, always_guard=True, folder=folder)
    if task_of(config) != 'det':
        raise InputError(f'{folder} is for detectors. A classifier is defended without it.')
    return config


def report(calibration: dict[str, Any], work_dir: Path) -> None:
    print(
        'Threshold {threshold:.3f}, for {target:.2%} false alerts: {alerts} on {images} calibration '
        'images. With 95% confidence (upper bound) the rate is below {upper_bound:.2%}.'.format(
            **calibration
        )
    )
    print(f'Wrote {work_dir / "objectness.safetensors"} and {work_dir / "guarded.py"}')


def _objectseeker(config: Any, examples: list, args: argparse.Namespace) -> None:
    from mmpatchcert.det.calibration import write_config
    from mmpatchcert.det.objectseeker_calibration import calibrate_objectseeker
    from mmpatchcert.engine.records import set_aside

    found = calibrate_objectseeker(config, examples, args.extra_box_rate, args.clean_recall)
    folder = Path(config.work_dir)
    set_aside([folder / 'guarded.py'])
    path = write_config(config, folder, **{key: found[key] for key in ('score_thr', 'masked_thr')})
    print(
        'score_thr {score_thr:.4f} and masked_thr {masked_thr:.4f}, for extra boxes in {target:.2%} of '
        'clean images: {gained} of {images} calibration images. With 95% confidence (upper bound) the '
        'rate is below {upper_bound:.2%}.'.format(**found)
    )
    print(f'Wrote {path}')


def run(args: argparse.Namespace) -> None:
    from mmpatchcert.det.calibration import calibrate, write_config
    from mmpatchcert.det.examples import from_folder
    from mmpatchcert.engine.inference import entries

    if bool(args.images) == bool(args.ann_file):
        raise InputError(
            'Name the clean images to calibrate on with either --images or --ann-file. They should '
            'not be those that you evaluate on.'
        )
    config = load_detector(args, 'calibrate')
    seeker = defense_of(config) == 'objectseeker'
    for name in ('false_alert_rate',) if seeker else ('extra_box_rate', 'clean_recall'):
        if getattr(args, name) is not None:
            raise InputError(f'--{name.replace("_", "-")} is not for {defense_of(config)}.')
    options.set_data(config, 'test', args.data_root, None)
    if args.images:
        examples = from_folder(args.images)
    else:
        other = copy.deepcopy(config)
        options.set_data(other, 'test', None, args.ann_file)
        examples = entries(other, 'test')
    if seeker:
        _objectseeker(config, examples[: args.limit], args)
        return
    path = Path(config.work_dir, 'objectness.safetensors')
    calibration = calibrate(config, examples[: args.limit], args.false_alert_rate, path)
    write_config(config, path.parent, objectness=path.name)
    report(calibration, path.parent)
