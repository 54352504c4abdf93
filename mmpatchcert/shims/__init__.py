"""The few fixes that the frozen toolbox needs on current libraries. None imports anything early."""

from __future__ import annotations

import pkgutil
import sys
from importlib import metadata, util
from importlib.machinery import ModuleSpec


class _MissingExtension:
    """Last in line, so it supplies ``mmcv._ext`` only where the compiled module is absent."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != 'mmcv._ext':
            return None
        from mmpatchcert.shims.mmcv_ops import StandInLoader

        return ModuleSpec(name, StandInLoader())


class _WithoutMultimodal:
    """MMPretrain's multimodal models fail at import beside transformers 5, and take MMDetection with
    them. MMPretrain has a switch to leave them out, which this sets just before it is read."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name != 'mmpretrain.models':
            return
        from mmpretrain.utils import dependency

        if dependency.WITH_MULTIMODAL and int(metadata.version('transformers').split('.')[0]) >= 5:
            dependency.WITH_MULTIMODAL = False


def _find_loader(name: str) -> object:
    """MMEngine and mmcv look for ``mmcv._ext`` with this function, which Python 3.14 removed."""
    return getattr(util.find_spec(name), 'loader', None)


def install() -> None:
    vars(pkgutil).setdefault('find_loader', _find_loader)
    sys.meta_path.insert(0, _WithoutMultimodal())
    sys.meta_path.append(_MissingExtension())
