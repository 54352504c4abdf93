"""Picks the command, and turns the faults that a user can mend into one line."""

from __future__ import annotations

import argparse
import shlex
import sys
import warnings
from collections.abc import Sequence

from mmpatchcert import __version__
from mmpatchcert.cli import attack, calibrate, demo, doctor, fit, leaderboard, predict, test, train
from mmpatchcert.errors import InputError

COMMANDS = demo, test, train, fit, calibrate, predict, attack, leaderboard, doctor
_TOOLBOX = r'(mmcv|mmdet|mmengine|mmpretrain|pkg_resources|torch\.jit|torch\.functional)'


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        'mmpatchcert', description='Provable defenses against adversarial patches.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(required=True, metavar='COMMAND')
    for module in COMMANDS:
        name = module.__name__.rsplit('.', 1)[-1]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    args = _parser().parse_args(argv)
    args.command = shlex.join(['mmpatchcert', *argv])
    if not sys.warnoptions:  # the frozen toolbox's deprecations are nothing that a user can act on
        warnings.filterwarnings('ignore', module=_TOOLBOX)
        # Where an installer compiled nothing, Python names the module by its file.
        warnings.filterwarnings('ignore', category=SyntaxWarning, module=r'.*\bmm(det|pretrain)\b')
    try:
        args.run(args)
    except (InputError, OSError) as error:
        sys.exit(f'mmpatchcert: error: {error}')
    except ModuleNotFoundError as error:
        sys.exit(f'mmpatchcert: error: {error}. {doctor.advice(error.name)}')
