"""Provable defenses against adversarial patches, for MMDetection and MMPretrain."""

from typing import Any

from mmpatchcert import shims
from mmpatchcert.errors import InputError
from mmpatchcert.guard import guard

__version__ = '0.1.0'
__all__ = ['Inferencer', 'InputError', 'guard']

shims.install()


def __getattr__(name: str) -> Any:
    if name != 'Inferencer':  # which needs the toolbox, so is imported late
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    from mmpatchcert.inferencer import Inferencer

    return Inferencer
