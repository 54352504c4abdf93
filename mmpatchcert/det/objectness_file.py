"""``objectness.safetensors``: trained weights, with all that is needed to use and to remake them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from mmpatchcert.engine.checkpoints import read_checkpoint
from mmpatchcert.engine.records import write_atomically
from mmpatchcert.errors import InputError
from mmpatchcert.nn.bagnet import split_published

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / 'weights'
PRESETS = {
    name: SHIPPED / f'{name}.safetensors'
    for name in ('fast', 'default', 'strong', 'bagnet', 'coco')
}

Weights = dict[str, Tensor]


def objectness_source(objectness: str | None, backbone: Mapping[str, Any] | None) -> str | None:
    """A config that names no weights gets the default preset, unless it names a backbone to train."""
    return objectness or (None if (backbone or {}).get('type') else 'default')


def read_objectness(source: str) -> tuple[Weights, dict[str, Any]]:
    """The weights and the description of a preset or a file. A checkpoint of DetectorGuard's authors
    has no description, so its config must give one."""
    path = PRESETS.get(source, Path(source).expanduser())
    if not path.is_file():
        raise InputError(
            f'The objectness weights {source!r} are neither a file nor a preset ({", ".join(PRESETS)}).'
        )
    if path.suffix != '.safetensors':
        backbone, last = split_published(read_checkpoint(str(path)))
        weights = {f'backbone.{name}': value for name, value in backbone.items()}
        return weights | {f'head.fc.{name}': value for name, value in last.items()}, {}
    try:
        with safe_open(path, 'pt') as file:
            description = json.loads((file.metadata() or {})['mmpatchcert'])
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f'{path} is not an objectness file made by mmpatchcert.') from error
    if description.pop('format_version') > FORMAT_VERSION:
        raise InputError(f'{path} was written by a newer mmpatchcert; upgrade it.')
    return load_file(path), description


def write_objectness(path: Path, weights: Weights, description: Mapping[str, Any]) -> None:
    text = json.dumps({'format_version': FORMAT_VERSION, **description})
    tensors = {name: value.cpu().contiguous() for name, value in weights.items()}
    write_atomically(path, [save(tensors, {'mmpatchcert': text})])
