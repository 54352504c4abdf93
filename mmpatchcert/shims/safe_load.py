"""Safe loading of MMEngine's checkpoints, which hold a few types beyond torch's own list."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer


def _statistic(owner: object, name: str) -> object:
    """Log buffers are pickled with ``getattr``. The real one would open every door."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'getattr({owner!r}, {name!r}) is not allowed')
    return getattr(owner, name)


def _allowed() -> dict[str, Any]:
    numbers = {type(np.dtype(code)) for code in '?bhilqBHILQefd'}
    types = [HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *numbers]
    allowed: dict[str, Any] = {f'{kind.__module__}.{kind.__name__}': kind for kind in types}
    for package in ('numpy.core', 'numpy._core'):  # as numpy 1 and numpy 2 write them
        allowed[f'{package}.multiarray._reconstruct'] = np.zeros(0).__reduce__()[0]
        allowed[f'{package}.multiarray.scalar'] = np.float64(0).__reduce__()[0]
    return allowed | {'builtins.getattr': _statistic, '__builtin__.getattr': _statistic}


class _ListedOnly(pickle.Unpickler):
    """The same list for torch before 2.6, whose ``weights_only`` mode cannot be extended."""

    def find_class(self, module: str, name: str) -> Any:
        from codecs import encode

        from torch._weights_only_unpickler import _get_allowed_globals

        basics = {'_codecs.encode': encode, 'collections.OrderedDict': OrderedDict}
        allowed = _get_allowed_globals() | basics | _allowed()
        if f'{module}.{name}' not in allowed:
            raise pickle.UnpicklingError(f'Unsupported global: GLOBAL {module}.{name}')
        return allowed[f'{module}.{name}']


def _load_listed(file: IO[bytes], **options: Any) -> Any:
    return _ListedOnly(file, **options).load()


def safe_load(path: Path, map_location: Any = 'cpu') -> Any:
    """``torch.load`` that raises ``pickle.UnpicklingError`` rather than run a file's code."""
    if torch.__version__ < '2.6':
        unpickling = SimpleNamespace(__name__='listed', Unpickler=_ListedOnly, load=_load_listed)
        return torch.load(path, map_location, pickle_module=unpickling)
    with torch.serialization.safe_globals([(value, name) for name, value in _allowed().items()]):
        return torch.load(path, map_location, weights_only=True)
