"""Train a guarded detector's objectness predictor, or fine-tune a classifier with masks."""

from __future__ import annotations

import argparse
import copy
from pathlib import Path
from typing import Any

from mmpatchcert.cli import options
from mmpatchcert.cli.calibrate import report
from mmpatchcert.errors import InputError
from mmpatchcert.guard import defense_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, checkpoint=False)
    options.add_data(parser)
    options.add_false_alert_rate(parser)
    parser.add_argument(
        '--calibration-file',
        metavar='FILE',
        help='images to calibrate on, instead of held-out ones',
    )
    parser.add_argument('--resume', action='store_true', help='continue from the last checkpoint')


def _train_objectness(config: Any, args: argparse.Namespace) -> None:
    from mmpatchcert.det.training import hold_out, train_objectness
    from mmpatchcert.engine.inference import entries

    examples = entries(config, 'train', args.limit)
    if args.calibration_file:
        other = copy.deepcopy(config)
        options.set_data(other, 'train', None, args.calibration_file)
        held_out = entries(other, 'train', args.limit)
    else:
        examples, held_out = hold_out(examples)
    work_dir = Path(config.work_dir)
    calibration = train_objectness(
        config, examples, held_out, work_dir, with_detector=False, command=args.command,
        false_alert_rate=args.false_alert_rate, resume=args.resume,
    )  # fmt: skip
    report(calibration, work_dir)


def run(args: argparse.Namespace) -> None:
    from mmengine.runner import Runner

    from mmpatchcert.engine.configs import datasets

    config = options.load_config(args)
    options.set_data(config, 'train', args.data_root, args.ann_file)
    for split in ('val', 'test'):
        if config.get(f'{split}_dataloader'):
            options.set_data(config, split, args.data_root, None)
    if defense_of(config) == 'objectseeker':
        raise InputError('ObjectSeeker needs no training; "mmpatchcert calibrate" sets it up.')
    if defense_of(config) == 'detectorguard':
        _train_objectness(config, args)
        return
    for dataset in datasets(config, 'train') if args.limit else ():
        dataset['indices'] = args.limit
    config.resume = args.resume
    Runner.from_cfg(config).train()
