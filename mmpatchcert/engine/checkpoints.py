"""Checkpoint sources for MMEngine's loader: files and URLs read safely, and ``hf://OWNER/NAME``."""

from __future__ import annotations

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file

from mmpatchcert.errors import InputError
from mmpatchcert.shims.safe_load import safe_load


def read_checkpoint(source: str) -> dict[str, Any]:
    return CheckpointLoader.load_checkpoint(source, 'cpu', logger='silent')


def read_weights(source: str) -> dict[str, torch.Tensor]:
    """The model's part of a checkpoint, without the prefix that parallel training adds."""
    saved = read_checkpoint(source)
    stored = saved.get('state_dict', saved)
    weights = OrderedDict((name.removeprefix('module.'), value) for name, value in stored.items())
    weights._metadata = getattr(stored, '_metadata', None)  # type: ignore[attr-defined]
    return weights


@CheckpointLoader.register_scheme('', force=True)
def _from_file(filename: str | Path, map_location: Any = None) -> dict[str, Any]:
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'The checkpoint {path} does not exist.')
    try:
        if path.suffix == '.safetensors':
            return load_file(path)
        checkpoint = safe_load(path, map_location)
    except pickle.UnpicklingError as error:
        found = re.search(r'GLOBAL (\S+)', str(error))
        raise InputError(
            f'{path} is refused: it is damaged, or holds pickled objects that could run code'
            f'{f" ({found[1]})" if found else ""}. If you trust it, save its state_dict alone.'
        ) from error
    except Exception as error:
        raise InputError(f'{path} is not a readable checkpoint: {error}') from error
    if not isinstance(checkpoint, dict):
        raise InputError(f'{path} holds a {type(checkpoint).__name__}, not a dict of weights.')
    return checkpoint


def _download_failed(url: str, error: Exception) -> InputError:
    return InputError(
        f'Could not download {url} ({error}). Download it on a machine that can reach it, and give '
        'the file as CHECKPOINT after the config.'
    )


@CheckpointLoader.register_scheme(('http://', 'https://'), force=True)
def _from_url(url: str, map_location: Any = None, **_: Any) -> dict[str, Any]:
    path = Path(torch.hub.get_dir(), 'checkpoints', Path(urlparse(url).path).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise _download_failed(url, error) from error
    return _from_file(path, map_location)


@CheckpointLoader.register_scheme('hf://', force=True)
def _from_hub(name: str, map_location: Any = None) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    repository = name.removeprefix('hf://')
    try:
        return load_file(hf_hub_download(repository, 'model.safetensors'))
    except Exception as error:
        url = f'https://huggingface.co/{repository}/resolve/main/model.safetensors'
        raise _download_failed(url, error) from error
