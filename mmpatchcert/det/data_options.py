"""Pointing a guarded detector's config at a user's files, which may be in the other format."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict

from mmpatchcert.det.classes import resolve_classes
from mmpatchcert.engine.configs import evaluators, set_data, type_name

_FORMATS: dict[str, dict[str, Any]] = {
    '.txt': {
        'type': 'mmpatchcert.VOCDataset',
        'ann_file': 'VOC2007/ImageSets/Main/test.txt',
        'data_prefix': {'sub_data_root': 'VOC2007/'},
    },
    '.json': {
        'type': 'mmpatchcert.CocoDataset',
        'ann_file': 'annotations/instances.json',
        'data_prefix': {'img': ''},
    },
}
_KINDS = {layout['type'] for layout in _FORMATS.values()}


def set_box_data(config: Any, split: str, data_root: str | None, ann_file: str | None) -> None:
    """A ``.txt`` list means VOC and a ``.json`` file COCO, whichever the config was written for."""
    layout = _FORMATS.get(Path(ann_file or '').suffix.lower())

    def adapt(dataset: ConfigDict) -> None:
        if layout and dataset['type'] in _KINDS - {layout['type']}:
            classes = resolve_classes(config['model']['classes'])
            dataset.update(ConfigDict(layout), metainfo={'classes': classes})
            dataset['data_prefix'] = dict(layout['data_prefix'])
            if split == 'test':
                # CocoMetric reads the annotation file itself, so cannot follow.
                kept = [m for m in evaluators(config) if type_name(m) != 'CocoMetric']
                config['test_evaluator'] = kept
        year = dataset.get('data_prefix', {})
        if 'sub_data_root' in year and Path(dataset.get('data_root') or '', 'JPEGImages').is_dir():
            dataset['ann_file'] = dataset['ann_file'].removeprefix(year['sub_data_root'])
            year['sub_data_root'] = ''

    set_data(config, split, data_root, ann_file, adapt)
