"""Train and calibrate an objectness head for your own classes, in minutes on a CPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from mmpatchcert.cli import options
from mmpatchcert.cli.calibrate import load_detector, report
from mmpatchcert.errors import InputError
from mmpatchcert.guard import defense_of

LIMIT = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    add = parser.add_argument
    add('--images', metavar='DIR', help='a folder of images, for the detector to label')
    add('--only-classes', nargs='+', metavar='NAME', help='learn only these classes')
    options.add_data(parser, limit=f'use at most N images, drawn at random (default: {LIMIT})')
    options.add_false_alert_rate(parser)


def run(args: argparse.Namespace) -> None:
    from mmpatchcert.det.examples import from_folder, shuffled
    from mmpatchcert.det.training import hold_out, train_objectness
    from mmpatchcert.engine.console import notice
    from mmpatchcert.engine.inference import entries

    if args.images and args.ann_file:
        raise InputError('Give either --images or --ann-file, not both.')
    config = load_detector(args, 'fit')
    if defense_of(config) != 'detectorguard':
        raise InputError('fit makes an objectness head, which only DetectorGuard has.')
    options.set_data(config, 'test', args.data_root, None)
    if args.images:
        examples = from_folder(args.images)
    else:
        options.set_data(config, 'train', args.data_root, args.ann_file)
        examples = entries(config, 'train')
    limit = args.limit or LIMIT
    if len(examples) > limit:
        notice(
            f'Using {limit} of the {len(examples)} images. A higher --limit gives a stronger head.'
        )
    with_detector = bool(args.images or config.model.get('checkpoint'))
    if not with_detector:
        notice(
            'With no checkpoint, the labelled boxes stand in for the detector during calibration.'
        )
    work_dir = Path(config.work_dir)
    calibration = train_objectness(
        config, *hold_out(shuffled(examples)[:limit]), work_dir, with_detector=with_detector,
        command=args.command, false_alert_rate=args.false_alert_rate, only_classes=args.only_classes,
    )  # fmt: skip
    report(calibration, work_dir)
