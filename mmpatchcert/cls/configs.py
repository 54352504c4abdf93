"""What ``guard()`` does to a classifier's config. It imports no model code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import ConfigDict

from mmpatchcert.engine.configs import datasets, merge_settings, type_name, unshare
from mmpatchcert.errors import InputError

_STRICT_DATASETS = {'CustomDataset', 'ImageNet'}
_USUAL_KEYS = 'sample_idx', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'
_RADII = {
    'nearest': 1,
    'bilinear': 1,
    'area': 1,
    'box': 1,
    'hamming': 1,
    'bicubic': 2,
    'lanczos': 3,
}
# These move pixels at most, so a patch stays as large as it was.
_SIZE_KEEPING = {'LoadImageFromFile', 'CenterCrop', 'Pad', 'PackInputs'}


def _resize_kernel(pipeline: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """How far the pipeline spreads a source pixel."""
    steps = [step for step in pipeline if type_name(step) not in _SIZE_KEEPING]
    if len(steps) > 1 or any(type_name(step) not in ('Resize', 'ResizeEdge') for step in steps):
        raise InputError(
            'A patch in source pixels can be followed through one Resize or ResizeEdge, CenterCrop '
            f"and Pad, but the test pipeline has {', '.join(map(type_name, steps))}. Use frame='input'."
        )
    names = [name for name in map(type_name, pipeline) if name != 'LoadImageFromFile']
    if steps and names[0] != type_name(steps[0]):
        raise InputError(f"frame='source' needs the resize to come before {names[0]}.")
    paddings = [*pipeline, *(step.get('pad_cfg') or {} for step in pipeline)]
    if any(step.get('padding_mode', 'constant') != 'constant' for step in paddings):
        raise InputError("Padding that repeats pixels would repeat a patch too. Use frame='input'.")
    step = steps[0] if steps else {}
    kernel = step.get('interpolation', 'bilinear')
    if kernel == 'lanczos' and step.get('backend') != 'pillow':
        raise InputError(
            "OpenCV's Lanczos resize reaches past its kernel. Use another, or frame='input'."
        )
    stretched = step.get('backend') == 'pillow' or kernel == 'area'
    return {'radius': _RADII[kernel], 'antialias': stretched}


def wrap(config: Any, kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Put the classifier inside a model of type ``kind``, and return the metric that certifies it."""
    unshare(config)
    tested = list(datasets(config, 'test'))
    for dataset in [*tested, *datasets(config, 'train')]:
        if type_name(dataset) in _STRICT_DATASETS:
            dataset['type'] = f'mmpatchcert.{type_name(dataset)}'
    for step in (step for dataset in tested for step in dataset.get('pipeline', [])):
        if type_name(step) == 'PackInputs':
            step['meta_keys'] = tuple(
                dict.fromkeys([*step.get('meta_keys', ()), *_USUAL_KEYS, 'bbox'])
            )
    if config['model']['type'] != kind:
        config['model'] = ConfigDict(type=kind, classifier=config['model'])
    model = config['model']
    if 'patch' in settings:
        model.pop('patches', None)
    merge_settings(model, settings)
    if model.get('frame') == 'source':
        kernels = [_resize_kernel(dataset.get('pipeline', [])) for dataset in tested]
        model['resize'] = {key: max(kernel[key] for kernel in kernels) for key in kernels[0]}
    return {'type': 'mmpatchcert.CertifiedAccuracy'}
