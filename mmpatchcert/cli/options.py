"""The arguments that several commands take, and the config that they describe."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from mmpatchcert.guard import DEFENSES, defense_of, guard, task_of


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'{text!r} is not a whole number of 1 or more')
    return int(text)


def _patch(text: str) -> tuple[int, ...]:
    sides = tuple(map(positive, text.lower().split('x', 1)))
    return sides if len(sides) == 2 else sides * 2


def assignment(text: str) -> tuple[str, Any]:
    from mmengine.config import DictAction

    key, equals, value = text.partition('=')
    if not equals:
        raise argparse.ArgumentTypeError(f'{text!r} is not KEY=VALUE')
    return key, DictAction._parse_iterable(value)


def add_config(parser: argparse.ArgumentParser, checkpoint: bool = True) -> None:
    parser.add_argument('config', help='a config file, or the name of a shipped one')
    if checkpoint:
        parser.add_argument(
            'checkpoint', nargs='?', help="the base model's; by default the config's"
        )
    add = parser.add_argument
    add('--work-dir', help='where to write; by default under work_dirs/')
    add('--cfg-options', nargs='+', type=assignment, default=[], metavar='KEY=VALUE',
        help='override keys of the config')  # fmt: skip
    add = parser.add_argument_group('defense').add_argument
    add('--guard', nargs='?', const='', choices=['', *DEFENSES], metavar='DEFENSE',
        help=f'defend a plain config, with one of: {", ".join(DEFENSES)}')  # fmt: skip
    add('--patch', nargs='+', type=_patch, metavar='SIZE',
        help='32 or HEIGHTxWIDTH pixels; several sizes are evaluated in one run')  # fmt: skip
    add('--patch-count', type=positive, metavar='N', help='so many patches at once (default: 1)')
    add('--frame', choices=['input', 'source'], help='whose pixels --patch counts (default: input)')
    add('--objectness', metavar='NAME',
        help='fast, default, strong, bagnet, coco, or a file made by fit, train or calibrate')  # fmt: skip
    add('--classes', nargs='+', metavar='NAME', help="the detector's classes, in its order")
    add(
        '--ignore-classes', nargs='+', metavar='NAME', help="annotated classes to leave out, or '*'"
    )
    add('--guard-options', nargs='+', type=assignment, default=[], metavar='KEY=VALUE',
        help='other keywords of guard()')  # fmt: skip


def add_data(parser: argparse.ArgumentParser, limit: str = 'use only the first N images') -> None:
    add = parser.add_argument_group('data').add_argument
    add('--data-root', metavar='DIR', help='the folder of the data set')
    add(
        '--ann-file', metavar='FILE', help='its list or annotations, as a path or under --data-root'
    )
    add('--limit', type=positive, metavar='N', help=limit)


def add_false_alert_rate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--false-alert-rate', type=float, metavar='FRACTION',
                        help='the rate to calibrate for (default: 0.015)')  # fmt: skip


def load_config(args: argparse.Namespace, *, always_guard: bool = False, folder: str = '') -> Any:
    """The config with all of ``add_config``'s arguments applied."""
    from mmengine.config import Config

    from mmpatchcert.engine.config_files import read_config

    config = read_config(args.config)
    config.merge_from_dict(dict(args.cfg_options))
    keywords = 'frame', 'patch_count', 'objectness', 'classes', 'ignore_classes', 'placement_sets'
    named = {key: getattr(args, key, None) for key in keywords}
    named['sweep'] = dict(getattr(args, 'sweep', ()))
    if args.patch:
        named['patch'] = args.patch[0] if len(args.patch) == 1 else None
        named['patches'] = args.patch if len(args.patch) > 1 else None
    stated = Config({key: value for key, value in named.items() if value})
    stated.merge_from_dict(dict(args.guard_options))
    settings = stated.to_dict()
    checkpoint = getattr(args, 'checkpoint', None)
    if always_guard or args.guard is not None or settings or defense_of(config):
        if checkpoint:
            local = Path(checkpoint).expanduser()
            settings['checkpoint'] = str(local.absolute()) if local.exists() else checkpoint
        guard(config, args.guard, **settings)
    elif checkpoint:
        config.load_from = checkpoint
    usual = Path('work_dirs', Path(config.filename).stem, folder)
    config.work_dir = args.work_dir or (not folder and config.get('work_dir')) or str(usual)
    return config


def set_data(config: Any, split: str, data_root: str | None, ann_file: str | None) -> None:
    """Apply ``add_data``'s arguments to a split."""
    from mmpatchcert.det.data_options import set_box_data
    from mmpatchcert.engine import configs

    boxes = defense_of(config) and task_of(config) == 'det'
    (set_box_data if boxes else configs.set_data)(config, split, data_root, ann_file)
