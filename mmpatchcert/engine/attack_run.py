"""An attack on a test set: its records, patched images and results."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmpatchcert.attacks.audit import Victim, audit
from mmpatchcert.engine.console import progress
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.engine.intervals import Figures
from mmpatchcert.engine.records import (
    FORMAT_VERSION,
    Record,
    RecordStore,
    write_atomically,
    write_json,
)
from mmpatchcert.errors import InputError


def breaks(record: Record) -> list[str]:
    """The attacks that broke this sample's certificate."""
    return [
        k for k, seen in record['attacks'].items() if record['certified'] and not seen['promise']
    ]


def _figures(records: Sequence[Record]) -> Figures:
    figures, certified = Figures(), np.array([record['certified'] for record in records])
    for side in ('base', 'defended'):
        clean = np.array([record['clean'][side] for record in records])
        held = np.array([all(seen[side] for seen in r['attacks'].values()) for r in records])
        figures.add(f'attack_success_{side}', ~held, clean)
        figures.add(f'robust_{side}', clean & held, True)
    figures.add('certified', certified, True)
    figures.add('certified_broken', [bool(breaks(record)) for record in records], certified)
    return figures


def _save(path: Path, image: torch.Tensor) -> None:
    rgb = image.expand(3, -1, -1).flip(0).permute(1, 2, 0).byte().contiguous().numpy()
    Image.fromarray(rgb).save(png := io.BytesIO(), 'PNG')
    write_atomically(path, [png.getvalue()])


def run_attack(
    guarded: ImageModel,
    victim_in: Callable[[ImageModel, dict[str, Any]], Victim | None],
    infos: Mapping[int, dict[str, Any]],
    folder: Path,
    *,
    steps: int,
    adaptive: bool,
    certified_only: bool,
) -> tuple[dict[str, Any], list[Record]]:
    """``infos`` holds entries of a data set by their index, which also seeds each attack."""
    settings = {'steps': steps, 'adaptive': adaptive, 'certified_only': certified_only}
    protocol = {**guarded.model.protocol(), 'task': 'attack', **settings}
    guarded.model.requires_grad_(False)
    store, start = RecordStore(folder), time.perf_counter()
    records: list[Record] = []
    for index, info in progress(infos.items(), len(infos), 'Images'):
        victim = victim_in(guarded, info)
        if victim is None or (certified_only and not victim.certified):
            continue
        torch.manual_seed(index)
        record, images = audit(victim, steps, adaptive)
        if not records:
            folder.mkdir(parents=True, exist_ok=True)
            store.set_aside()
        for name, image in images.items():
            record['attacks'][name]['file'] = file = f'patched/{index}_{name}.png'
            _save(folder / file, image)
        records.append(
            {'index': index, 'image': info.get('img_path'), 'protocol': protocol, **record}
        )
        store.append(records[-1], 0)
    if not records:
        raise InputError(f'These images hold nothing{" certified" * certified_only} to attack.')
    results = {
        'format_version': FORMAT_VERSION,
        'protocol': {**protocol, 'images': len(records)},
        **_figures(records).as_dict(),
        'seconds_per_image': {'attack': (time.perf_counter() - start) / len(records)},
    }
    write_json(folder / 'results.json', results)
    return results, records
