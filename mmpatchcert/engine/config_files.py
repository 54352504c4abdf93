"""Finding and reading a config."""

from __future__ import annotations

from pathlib import Path

from mmengine.config import Config

from mmpatchcert.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    """Inside the package once it is installed, and beside it in a checkout."""
    folder = (
        _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'
    )
    return {path.stem: path for path in sorted(folder.glob('*.py'))}


def read_config(name: str | Path) -> Config:
    """From a file, the name of a shipped config, or a toolbox's own such as ``mmdet::yolox/...py``."""
    path = Path(name).expanduser()
    if '::' in str(name):
        path = Path(Config._get_cfg_path(str(name), '')[0])
    elif not path.is_file():
        shipped = shipped_configs()
        key = str(name).removeprefix('configs/').removesuffix('.py')
        if key not in shipped:
            raise InputError(
                f'{name} is neither a file nor a shipped config. Those are: {", ".join(shipped)}.'
            )
        path = shipped[key]
    return Config.fromfile(path)
