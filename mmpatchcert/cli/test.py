"""Evaluate and certify a detector or a classifier."""

from __future__ import annotations

import argparse
from typing import Any

from mmpatchcert.cli import options
from mmpatchcert.errors import InputError
from mmpatchcert.guard import defense_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser)
    add = parser.add_argument
    add('--resume', action='store_true', help="continue from the work directory's records")
    add('--sweep', nargs='+', type=options.assignment, default=[], metavar='PARAMETER=A,B',
        help="also report DetectorGuard with these values of one parameter at a time")  # fmt: skip
    add('--placement-sets', metavar='NAME', help='far, close and over by: overlap, centre, touch')
    add('--out', metavar='FILE.pkl', help='also save the predictions')
    add('--show', action='store_true', help='show each prediction')
    add('--show-dir', metavar='DIR', help='save each drawn prediction')
    add('--wait-time', type=float, default=2, help='seconds to show each for')
    add('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    add('--tta', action='store_true', help='refused: it would void the certificate')
    add('--local_rank', '--local-rank', help=argparse.SUPPRESS)


def _draw(config: Any, args: argparse.Namespace) -> None:
    hook = config.get('default_hooks', {}).get('visualization')
    if not hook:
        raise InputError('--show and --show-dir need default_hooks.visualization in the config.')
    switch, folder = ('draw', 'test_out_dir') if 'Det' in str(hook.type) else ('enable', 'out_dir')
    hook.update(
        {switch: True, folder: args.show_dir, 'show': args.show, 'wait_time': args.wait_time}
    )


def run(args: argparse.Namespace) -> None:
    if args.tta:
        raise InputError(
            '--tta is refused: test-time augmentation replaces the pipeline, and so voids the certificate.'
        )
    from mmengine.evaluator import DumpResults

    from mmpatchcert.engine.configs import evaluators
    from mmpatchcert.engine.runner import EvaluationRunner

    config = options.load_config(args)
    if not defense_of(config):
        raise InputError(
            f'{args.config} has no defense to certify. Add --guard, or call guard() in it.'
        )
    options.set_data(config, 'test', args.data_root, args.ann_file)
    config.test_cfg.update(
        {key: getattr(args, key) for key in ('resume', 'limit') if getattr(args, key)}
    )
    if args.show or args.show_dir:
        _draw(config, args)
    if args.out:
        if not args.out.endswith(('.pkl', '.pickle')) or args.resume:
            raise InputError('--out takes a .pkl file, and cannot be combined with --resume.')
        dump = {'type': f'mmengine.{DumpResults.__name__}', 'out_file_path': args.out}
        config.test_evaluator = [*evaluators(config), dump]
    config.launcher = args.launcher
    if 'log_level' not in dict(args.cfg_options):
        config.log_level = 'ERROR'
    for key in ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler'):
        config[key] = None
    config.update(val_dataloader=None, val_cfg=None, val_evaluator=None, resume=False)
    EvaluationRunner.from_cfg(config).test()
