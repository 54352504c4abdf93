"""Defended predictions from Python, for detectors and classifiers."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.console import notice
from mmpatchcert.engine.frames import Frame, Source, frames_of
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.guard import guard, task_of
from mmpatchcert.report.overlays import draw


class Inferencer:
    """
    Args:
        config: A file, the name of a shipped config, or a ``Config``. A plain one is guarded.
        checkpoint: The base model's; by default the config's.
        settings: Keywords of ``guard()``.
    """

    def __init__(
        self,
        config: str | Path | Config,
        checkpoint: str | Path | None = None,
        *,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        loaded = copy.deepcopy(config) if isinstance(config, Config) else read_config(config)
        guard(loaded, **settings, **({'checkpoint': os.fspath(checkpoint)} if checkpoint else {}))
        self.images = ImageModel(loaded, device)
        self.model = self.images.model
        protocol = self.model.protocol()
        self._threat = {'patch': protocol['patch'], 'patch_frame': protocol['frame']}
        self._threat |= {key: protocol[key] for key in ('patch_count', 'guarantee', 'precision')}
        for note in protocol['notes']:
            notice(f'Note: {note}')
        describer = import_module(f'mmpatchcert.{task_of(loaded)}.predictions').Describer
        self._describer = describer(self.model, loaded)

    def __call__(self, inputs: Source | Iterable[Source]) -> list[dict[str, Any]]:
        """One result for each image in files, folders, videos or BGR arrays."""
        return list(self.stream(inputs))

    def stream(
        self, inputs: Source | Iterable[Source], *, overlays: bool = False
    ) -> Iterator[dict[str, Any]]:
        """The same results one at a time. With ``overlays`` each has a BGR array under ``overlay``."""
        return (self.predict(frame, overlays) for frame in frames_of(inputs))

    def predict(self, frame: Frame, overlay: bool = False) -> dict[str, Any]:
        batch = self.images.pack(frame.pixels)
        sample = self.model.test_step(batch)[0]
        result = {'image': frame.name, 'frame': frame.number, **self._threat}
        result |= self._describer.result(sample)
        if overlay:
            shown: np.ndarray = self._describer.canvas(frame.pixels, batch)
            result['overlay'] = draw(shown, result, self._describer.heat(sample))
        return result
