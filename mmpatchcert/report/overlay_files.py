"""Saving overlays: a JPEG for each image, and an MP4 for each video."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

import cv2
import numpy as np

from mmpatchcert.errors import InputError

USUAL_FRAME_RATE = 25


class OverlayFiles:
    """The files below ``folder`` mirror ``sources``, extensions included, so no two share a name."""

    def __init__(self, folder: Path, sources: Sequence[Path]) -> None:
        self.folder = folder
        self.root = commonpath([source.resolve().parent for source in sources])
        self.video: cv2.VideoWriter | None = None

    def _path(self, source: Path, suffix: str) -> Path:
        path = self.folder / f'{source.resolve().relative_to(self.root)}{suffix}'
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_image(self, source: Path, overlay: np.ndarray) -> None:
        self._path(source, '.jpg').write_bytes(cv2.imencode('.jpg', overlay)[1].tobytes())

    def add_frame(self, source: Path, overlay: np.ndarray, per_second: float | None) -> None:
        """To the open video; ``close`` ends it."""
        if self.video is None:
            path, codec = self._path(source, '.mp4'), cv2.VideoWriter.fourcc(*'mp4v')
            rate = round(per_second or USUAL_FRAME_RATE, 2)
            self.video = cv2.VideoWriter(str(path.absolute()), codec, rate, overlay.shape[1::-1])
            if not self.video.isOpened():
                raise InputError(f'Cannot write the video {path}. --no-overlays does without it.')
        self.video.write(overlay)

    def close(self) -> None:
        if self.video is not None:
            self.video.release()
        self.video = None
