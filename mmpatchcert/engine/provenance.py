"""What identifies a run, so that records of different runs are never mixed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmpatchcert.engine.records import Record
from mmpatchcert.errors import InputError

# These say where something is. What was found there is hashed instead.
_LOCATIONS = {
    'checkpoint',
    'objectness',
    'init_cfg',
    'pretrained',
    'data_root',
    'config',
    '_scope_',
}
_MEANINGS = {
    'weights_hash': 'weights',
    'images_hash': 'data',
    'labels_hash': 'data',
    'settings_hash': 'settings',
}


def _canonical(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(k): _canonical(v) for k, v in value.items() if k not in _LOCATIONS}
    return [_canonical(v) for v in value] if isinstance(value, (list, tuple)) else value


def digest(items: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for item in items:
        total.update(json.dumps(_canonical(item), sort_keys=True, default=str).encode())
    return total.hexdigest()[:16]


def labelled_image(info: Mapping[str, Any]) -> list[Any]:
    """An entry of a data set, apart from the folder that it lies in and the labels of its boxes, which
    each detector numbers in its own way."""
    objects = [
        [item.get(key) for key in ('bbox', 'ignore_flag')] for item in info.get('instances', ())
    ]
    return [
        Path(info.get('img_path') or '').name,
        str(info.get('gt_label')),
        info.get('bbox'),
        objects,
    ]


def box_labels(info: Mapping[str, Any]) -> list[int]:
    return [item.get('bbox_label') for item in info.get('instances', ())]


def content_hash(info: Mapping[str, Any]) -> str:
    content = info['img'].tobytes() if 'img' in info else Path(info['img_path']).read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]


def check_resumable(record: Record, protocol: Mapping[str, Any], dataset: Any) -> None:
    changed = [key for key, value in protocol.items() if record['protocol'].get(key) != value]
    causes = list(dict.fromkeys(_MEANINGS.get(key, key) for key in changed if key != 'notes'))
    if not causes and record['image_hash'] != content_hash(dataset.get_data_info(record['index'])):
        causes = [f'data ({record["image"]} has changed)']
    if causes:
        raise InputError(
            f'Cannot resume: the records were made with other {", ".join(causes)}. Restore those, or '
            'start anew without --resume, which keeps the old records in a folder of their own.'
        )
