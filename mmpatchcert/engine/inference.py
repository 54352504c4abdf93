"""A defended model with its test pipeline, for use outside a runner."""

from __future__ import annotations

import copy
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, DefaultScope

from mmpatchcert.engine.configs import datasets, type_name
from mmpatchcert.engine.images import read_image
from mmpatchcert.engine.wrapper import GuardedModel
from mmpatchcert.errors import InputError


def _enter_scope(config: Any) -> None:
    """MMEngine's ``init_default_scope`` does the same, but warns when a program uses both toolboxes."""
    scope, current = config.get('default_scope') or 'mmengine', DefaultScope.get_current_instance()
    if current is None or current.scope_name != scope:
        if scope in ('mmdet', 'mmpretrain'):
            import_module(scope)  # MMEngine would turn a missing mmcv into misleading warnings
        DefaultScope.get_instance(f'{scope}-{uuid4()}', scope_name=scope)


def entries(config: Any, split: str, limit: int | None = None) -> list[dict[str, Any]]:
    """What a split's data set knows of each image, those with no objects too."""
    _enter_scope(config)
    found: list[dict[str, Any]] = []
    for settings in datasets(config, split):
        unfiltered = {'filter_cfg': None} if 'filter_cfg' in settings else {}
        try:
            dataset = DATASETS.build({**settings, **unfiltered, 'pipeline': [], 'test_mode': True})
        except FileNotFoundError as error:
            raise InputError(
                f'The {split} data is missing: {error}. Say where it is with --data-root and --ann-file.'
            ) from error
        found += map(dataset.get_data_info, range(len(dataset))[:limit])
    if not found:
        raise InputError(f'The config has no {split} images.')
    return found[:limit]


class ImageModel:
    """
    Args:
        config: A guarded config.
    """

    def __init__(self, config: Any, device: str | None = None) -> None:
        _enter_scope(config)
        model = copy.deepcopy(config['model'])
        if config.get('data_preprocessor'):  # MMPretrain keeps it beside the model
            model.setdefault('data_preprocessor', copy.deepcopy(config['data_preprocessor']))
        self.model: GuardedModel = revert_sync_batchnorm(MODELS.build(model))
        self.model.to(device or get_device()).eval()
        steps = next(datasets(config, 'test'))['pipeline']
        loader: Any = next((step for step in steps if type_name(step) == 'LoadImageFromFile'), {})
        self._to_float = loader.get('to_float32', False)
        self._transform = Compose(
            [step for step in steps if step is not loader and 'Annotations' not in type_name(step)]
        )

    def pack(self, image: str | Path | np.ndarray, **info: Any) -> dict[str, Any]:
        """A batch of one, from a file or a BGR array. ``info`` is its entry in a data set."""
        pixels = image if isinstance(image, np.ndarray) else read_image(image)
        size = pixels.shape[:2]
        pixels = pixels.astype(np.float32) if self._to_float else pixels
        loaded = {'img': pixels, 'img_shape': size, 'ori_shape': size}
        packed = self._transform({'img_id': 0, 'img_path': None, **info, **loaded})
        return {key: [value] for key, value in packed.items()}

    def __call__(self, image: str | Path | np.ndarray, **info: Any) -> Any:
        """The defended prediction, as the toolbox's data sample."""
        return self.model.test_step(self.pack(image, **info))[0]
