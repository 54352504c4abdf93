"""What ``guard()`` does to a detector's config. It imports no model code, so configs parse quickly."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import ConfigDict

from mmpatchcert.engine.configs import datasets, evaluators, merge_settings, type_name, unshare
from mmpatchcert.errors import InputError

KEEP_SOURCE = 'mmpatchcert.KeepSource'
_LOADERS = {'LoadImageFromFile', 'LoadImageFromNDArray', 'InferencerLoader'}
_SCORING = 'clean_recall', 'placement_sets'  # settings of the evaluator, not of the model
_TEXT_PROMPTED = {'GLIP', 'GroundingDINO'}
_BOXLESS = {'SOLO', 'SOLOv2', 'PanopticFPN', 'BaseReID'}
# These read the same files as the toolbox's, and drop nothing silently.
_STRICT_DATASETS = {
    'VOCDataset': 'VOCDataset',
    'XMLDataset': 'VOCDataset',
    'CocoDataset': 'CocoDataset',
}


def _refuse_unsupported(model: Mapping[str, Any]) -> None:
    name = type_name(model)
    preprocessor = type_name(model.get('data_preprocessor') or {})
    panoptic_only = name in ('MaskFormer', 'Mask2Former') and not (model.get('test_cfg') or {}).get(
        'instance_on'
    )
    if 'tracker' in model or preprocessor == 'TrackDataPreprocessor':
        reason = 'is a tracking or video model, and the certificate is about a single image'
    elif name in _TEXT_PROMPTED or 'language_model' in model:
        reason = 'is text-prompted, and the class set must be fixed when the model is built'
    elif name in _BOXLESS or panoptic_only:
        reason = 'is boxless, and the defense compares boxes with objectness'
    else:
        return
    raise InputError(f'{name} cannot be guarded: it {reason}.')


def _keep_source(pipeline: list[ConfigDict]) -> list[ConfigDict]:
    if any(step.get('type') == KEEP_SOURCE for step in pipeline):
        return pipeline
    loaders = [index for index, step in enumerate(pipeline) if type_name(step) in _LOADERS]
    if not loaders or type_name(pipeline[-1]) != 'PackDetInputs':
        raise InputError(
            'The test pipeline must hold LoadImageFromFile and end with PackDetInputs; it has '
            f'{", ".join(map(type_name, pipeline)) or "no transforms"}.'
        )
    keep = ConfigDict(type=KEEP_SOURCE)
    if any(step.get('denorm_bbox') for step in pipeline):
        keep['relative_boxes'] = True
    usual = 'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'flip', 'flip_direction'
    pack = ConfigDict(pipeline[-1], meta_keys=(*pipeline[-1].get('meta_keys', usual), 'source'))
    return [*pipeline[: loaders[0] + 1], keep, *pipeline[loaders[0] + 1 : -1], pack]


def wrap(config: Any, kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Put the detector inside a model of type ``kind``, and return the metric that certifies it."""
    if config['model'].get('type') != kind:
        _refuse_unsupported(config['model'])
    unshare(config)
    classes, ignored = settings.get('classes'), settings.pop('ignore_classes', None)
    tested = list(datasets(config, 'test'))
    for dataset in tested:
        dataset['pipeline'] = _keep_source(dataset.get('pipeline', []))
    for dataset in [*tested, *datasets(config, 'train')]:
        if strict := _STRICT_DATASETS.get(type_name(dataset)):
            dataset['type'] = f'mmpatchcert.{strict}'
            if ignored is not None:
                dataset['ignore_classes'] = ignored
        if classes is not None and not isinstance(classes, Mapping):
            dataset['metainfo'] = {'classes': tuple(classes)}

    for metric in evaluators(config):
        if type_name(metric) == 'CocoMetric':
            metric['type'] = 'mmpatchcert.CocoMetric'

    if config['model']['type'] != kind:
        first = tested[0]
        named = (first.get('metainfo') or {}).get('classes')
        described = {key: value for key, value in first.items() if key != 'pipeline'}
        config['model'] = ConfigDict(
            type=kind,
            detector=config['model'],
            classes=named or described,
            backbone={},  # init_detector looks inside model.backbone
        )
    if kind.endswith('ObjectSeeker'):
        config['model']['pipeline'] = copy.deepcopy(tested[0]['pipeline'])
    if sizes := settings.pop('patches', None):
        settings.update(patch=sizes[0], sweep={**settings.get('sweep', {}), 'patch': sizes})
    scoring = {key: settings.pop(key) for key in _SCORING if key in settings}
    merge_settings(config['model'], settings)
    return {'type': 'mmpatchcert.CertifiedRecall', **scoring}
