"""Optimise real patches against a model and its defense, and audit the certificates with them."""

from __future__ import annotations

import argparse
import shlex
import sys
from importlib import import_module
from pathlib import Path

from mmpatchcert.cli import options
from mmpatchcert.errors import InputError
from mmpatchcert.guard import task_of

LIMIT = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser, limit=f'attack only the first N images (default: {LIMIT})')
    add = parser.add_argument
    add('--steps', type=options.positive, default=100, help='of each attack (default: 100)')
    add('--adaptive', action='store_true', help='then attack the defense too')
    add('--certified-only', action='store_true', help='skip what is not certified')
    add('--index', type=int, metavar='N', help='attack only this image, counted from 0')


def run(args: argparse.Namespace) -> None:
    from mmpatchcert.engine.attack_run import breaks, run_attack
    from mmpatchcert.engine.console import print_results
    from mmpatchcert.engine.inference import ImageModel, entries

    config = options.load_config(args, always_guard=True, folder='attack')
    options.set_data(config, 'test', args.data_root, args.ann_file)
    infos = dict(
        enumerate(entries(config, 'test', args.limit or LIMIT if args.index is None else None))
    )
    if args.index is not None:
        if args.index not in infos:
            raise InputError(f'--index must be from 0 to {len(infos) - 1}; got {args.index}.')
        infos = {args.index: infos[args.index]}
    folder = Path(config.work_dir)
    results, records = run_attack(
        ImageModel(config), import_module(f'mmpatchcert.{task_of(config)}.victims').victim, infos,
        folder, steps=args.steps, adaptive=args.adaptive, certified_only=args.certified_only,
    )  # fmt: skip
    print_results(results)
    print(f'Wrote results.json, records.jsonl and patched/ in {folder}')
    for record in filter(breaks, records):
        again = shlex.join(['--index', str(record['index']), '--work-dir', str(folder / 'again')])
        sys.exit(
            f'A certificate was BROKEN, which is a fault to report. The patched image is '
            f'{folder / record["attacks"][breaks(record)[0]]["file"]}. To reproduce it:\n'
            f'{args.command} {again}'
        )
