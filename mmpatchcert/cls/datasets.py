"""Labelled images in class folders or in a list. Unlike the toolbox's, these skip none silently."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import mmpretrain.datasets as toolbox

from mmpatchcert.engine.images import list_files, read_list
from mmpatchcert.errors import InputError
from mmpatchcert.registry import DATASETS

_LINE = re.compile(r'(.+?)\s+(-?\d+)((?:\s+-?\d+(?:\.\d*)?){4})?')
_NO_IMAGES = {'.txt', '.csv', '.json', '.xml', '.md', '.db', '.ini'}


def _from_list(ann_file: str, folder: Path) -> list[dict[str, Any]]:
    entries = []
    for line in read_list(ann_file):
        parts = _LINE.fullmatch(line)
        if not parts:
            raise InputError(
                f'{ann_file} has the line {line!r}, which is not FILE LABEL [X1 Y1 X2 Y2].'
            )
        box = {'bbox': [float(end) for end in parts[3].split()]} if parts[3] else {}
        entries.append({'img_path': str(folder / parts[1]), 'gt_label': int(parts[2]), **box})
    return entries


def _from_folders(dataset: Any, folder: Path) -> list[dict[str, Any]]:
    names = sorted(path.name for path in folder.iterdir() if path.is_dir() and path.name[0] != '.')
    classes = list(dataset._metainfo.setdefault('classes', tuple(names)))
    if set(names) <= set(classes):
        labels = list(map(classes.index, names))
    elif len(names) == len(classes):
        labels = list(range(len(names)))
    else:
        raise InputError(
            f'{folder} has {len(names)} class folders, but the config has {len(classes)} classes.'
        )
    if stray := [path for path in list_files(folder) if path.parent == folder]:
        raise InputError(f'{stray[0]} lies in no class folder, so it has no label.')
    # Whatever may be an image is listed, so that one in an unknown format stops the run by name.
    return [
        {'img_path': str(path), 'gt_label': label}
        for name, label in zip(names, labels)
        for path in list_files(folder / name, None)
        if path.suffix.lower() not in _NO_IMAGES
    ]


class _Strict:
    def load_data_list(self: Any) -> list[dict[str, Any]]:
        if not self.with_label:
            raise InputError(
                'This data set has no labels. For predictions, use "mmpatchcert predict".'
            )
        folder = Path(self.img_prefix)
        return _from_list(self.ann_file, folder) if self.ann_file else _from_folders(self, folder)


@DATASETS.register_module()
class CustomDataset(_Strict, toolbox.CustomDataset):
    """A line of the list is ``FILE LABEL``, and may go on with the object's ``X1 Y1 X2 Y2``."""


@DATASETS.register_module()
class ImageNet(_Strict, toolbox.ImageNet):
    """As ``CustomDataset``, with ImageNet's classes and splits."""
