"""Edits to a config that are the same for every task."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict

import mmpatchcert.engine.checkpoints  # noqa: F401  (inferencers read a checkpoint before any model)
from mmpatchcert.errors import InputError

_REPORT = {'type': 'mmpatchcert.ReportHook'}
_AUGMENTS = re.compile(
    'Random|Aug|Albu|Jitter|Distortion|Mosaic|MixUp|Cut[oO]ut|CopyPaste|Expand|Lighting|GaussianBlur'
)


def type_name(component: Mapping[str, Any]) -> str:
    """The class that a config names, by string or by import, without its scope."""
    kind = component.get('type', '')
    name = kind if isinstance(kind, str) else getattr(kind, '__name__', None) or str(kind)
    return name.rsplit('.', 1)[-1]


def datasets(config: Any, split: str) -> Iterator[ConfigDict]:
    """The data sets of a split, inside any repeating or concatenating wrappers."""
    pending = [(config.get(f'{split}_dataloader') or {}).get('dataset')]
    for dataset in pending:
        if dataset and ('datasets' in dataset or 'dataset' in dataset):
            pending += dataset.get('datasets') or [dataset['dataset']]
        elif dataset:
            yield dataset


def unshare(config: Any) -> None:
    """Configs often use one object for validation and testing, and an edit would reach both."""
    for key in ('train_dataloader', 'test_dataloader', 'test_evaluator', 'model'):
        if config.get(key):
            config[key] = copy.deepcopy(config[key])
    if not any(datasets(config, 'test')):
        raise InputError('This config has no test_dataloader, which holds the pipeline to guard.')


def evaluators(config: Any) -> list[ConfigDict]:
    metrics = config.get('test_evaluator') or []
    if isinstance(metrics, Mapping):
        metrics = metrics.get('metrics', [metrics])
    return list(metrics)


def refuse_augmentation(pipeline: Sequence[Mapping[str, Any]]) -> None:
    for step in pipeline:
        idle = step.get('test_mode') or step.get('prob') == 0
        if _AUGMENTS.search(type_name(step)) and not idle:
            raise InputError(
                f'The test pipeline holds {type_name(step)}. A certificate is about one fixed view of '
                'the image, so random transforms and test-time augmentation (--tta) void it.'
            )


def merge_settings(model: ConfigDict, settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        extends = isinstance(value, Mapping) and 'type' not in value and model.get(key)
        model[key] = {**model[key], **value} if extends else value


def add_certification(config: Any, metric: Mapping[str, Any]) -> None:
    """Put ``metric`` first among the evaluators, and run them in the resumable loop."""
    for dataset in datasets(config, 'test'):
        refuse_augmentation(dataset.get('pipeline', []))
    present = evaluators(config)
    earlier: Any = next((m for m in present if m.get('type') == metric['type']), {})
    others = [m for m in present if m is not earlier]
    config['test_evaluator'] = [ConfigDict({**earlier, **metric}), *others]
    config['test_cfg'] = {**(config.get('test_cfg') or {}), 'type': 'mmpatchcert.CertificationLoop'}
    # A checkpoint's weights are already the averaged ones. At test time the hook could only swap an
    # unloaded copy in for weights that the wrapper loaded itself.
    hooks = config.get('custom_hooks') or []
    kept = [hook for hook in hooks if 'EMA' not in type_name(hook) and hook != _REPORT]
    config['custom_hooks'] = [*kept, dict(_REPORT)]
    imports = (config.get('custom_imports') or {}).get('imports', [])
    imports = [imports] if isinstance(imports, str) else imports
    config['custom_imports'] = {
        **(config.get('custom_imports') or {}),
        'imports': list(dict.fromkeys(['mmpatchcert.engine.checkpoints', *imports])),
    }


def _locate(ann_file: str, dataset: ConfigDict) -> str:
    """A file as given, else under the data root, else beside the config's own annotation file."""
    root = Path(dataset.get('data_root') or '')
    beside = (root / (dataset.get('ann_file') or 'meta/val.txt')).with_name(Path(ann_file).name)
    choices = [Path(ann_file), root / ann_file, *([beside] if beside.name == ann_file else [])]
    return str(next((path for path in choices if path.is_file()), choices[1]).absolute())


def set_data(
    config: Any,
    split: str,
    data_root: str | None,
    ann_file: str | None,
    adapt: Callable[[ConfigDict], None] = lambda dataset: None,
) -> None:
    """Point a split at other files. An annotation file replaces a concatenation of data sets.
    ``adapt`` edits each data set once it has its new root."""
    if not (data_root or ann_file):
        return
    key = f'{split}_dataloader'
    config[key] = copy.deepcopy(config.get(key))
    found = list(datasets(config, split))
    if not found:
        raise InputError(f'This config has no {key} to point at other data.')
    if ann_file:
        config[key]['dataset'], *_ = found = found[:1]
    for dataset in found:
        if data_root:
            if not Path(data_root).is_dir():
                raise InputError(f'The data folder {data_root} does not exist.')
            dataset['data_root'] = str(Path(data_root).absolute())
        adapt(dataset)
        if ann_file:
            dataset['ann_file'] = _locate(ann_file, dataset)
    for metric in evaluators(config) if split == 'test' else []:
        if metric.get('ann_file'):
            metric['ann_file'] = str(Path(found[0].get('data_root') or '', found[0]['ann_file']))
