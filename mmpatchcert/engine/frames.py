"""The frames in what a user passes for prediction: files, folders, videos and arrays."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmpatchcert.engine.images import IMAGE_SUFFIXES, check_size, list_files, read_image
from mmpatchcert.errors import InputError

VIDEO_SUFFIXES = {'.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg'}

Source = str | os.PathLike | np.ndarray


@dataclass(frozen=True)
class Frame:
    """8-bit BGR ``pixels``, the ``name`` of their file, and in a video their ``number`` and its rate."""

    pixels: np.ndarray
    name: str | None = None
    number: int | None = None
    per_second: float | None = None


def files_in(source: str | os.PathLike, skip: Path | None = None) -> list[Path]:
    """A file, or those in a folder. Where the folder holds ``skip``, that part is left out."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f'{path} does not exist.')
    files = list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if path.is_dir() else [path]
    if skip and path.resolve() in skip.resolve().parents:
        files = [file for file in files if skip.resolve() not in file.resolve().parents]
    if not files:
        raise InputError(f'There are no images or videos in {path}.')
    return files


def _from_array(array: np.ndarray) -> Frame:
    planes = np.atleast_3d(array)
    if array.ndim not in (2, 3) or planes.shape[2] not in (1, 3, 4) or not array.size:
        raise InputError(
            f'An image is [height, width] with 1, 3 or 4 channels last; got {array.shape}.'
        )
    if array.dtype not in (np.uint8, np.uint16):
        raise InputError(f'An image array is uint8 or uint16, in BGR order; got {array.dtype}.')
    check_size('The array', *array.shape[:2])
    colour = planes[..., :3] if planes.shape[2] > 1 else planes.repeat(3, 2)
    return Frame(
        np.ascontiguousarray(colour >> 8 if array.dtype == np.uint16 else colour, np.uint8)
    )


def _from_video(path: Path) -> Iterator[Frame]:
    capture = cv2.VideoCapture(str(path.absolute()))
    number = 0
    try:
        while (pixels := capture.read()[1]) is not None:
            yield Frame(pixels, str(path), number, capture.get(cv2.CAP_PROP_FPS))
            number += 1
    finally:
        capture.release()
    if not number:
        raise InputError(
            f'Cannot read the video {path}: it is damaged, or its codec is not supported.'
        )


def frames_of(inputs: Source | Iterable[Source]) -> Iterator[Frame]:
    if isinstance(inputs, np.ndarray) and inputs.ndim != 4:
        yield _from_array(inputs)
    elif isinstance(inputs, (str, os.PathLike)):
        for path in files_in(inputs):
            if path.suffix.lower() in VIDEO_SUFFIXES:
                yield from _from_video(path)
            else:
                yield Frame(read_image(path), str(path))
    elif isinstance(inputs, Iterable):
        for source in inputs:
            yield from frames_of(source)
    else:
        raise InputError(f'Expected files, folders or numpy arrays; got a {type(inputs).__name__}.')
