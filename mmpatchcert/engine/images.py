"""Image files: finding them, their limits, and reading them as the toolbox does."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmpatchcert.errors import InputError

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = {'.jpg', '.jpeg', '.png', '.bmp', '.tif', '.tiff', '.webp', '.ppm', '.pgm'}


def _fail(error: OSError) -> None:
    raise error


def list_files(folder: Path, suffixes: set[str] | None = IMAGE_SUFFIXES) -> list[Path]:
    """Below ``folder``, in order, without the hidden files that file managers leave."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        folders[:] = [name for name in folders if name[0] != '.']
        found += [Path(parent, name) for name in names if name[0] != '.']
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def read_list(path: str) -> list[str]:
    """The lines of a list of images that are not blank."""
    try:
        lines = Path(path).read_text(encoding='utf-8-sig').splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as that.') from error
    return [line.strip() for line in lines if line.strip()]


def _too_large(name: str | Path) -> InputError:
    return InputError(f'{name} has more than the limit of {MAX_PIXELS:,} pixels.')


def check_size(name: str | Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise _too_large(name)


def check_image(path: str | Path) -> None:
    """Refuse an image that is too large, before decoding it, or one that is cut short. OpenCV would
    fill the missing part of a JPEG with grey."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            with Image.open(path) as image:
                check_size(path, image.height, image.width)
                if image.format in ('JPEG', 'MPO'):
                    image.draft(None, (1, 1))  # an eighth of the size still reads the whole stream
                    image.load()
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except (OSError, SyntaxError) as error:
        raise InputError(f'Cannot read the image {path}: {error}') from error


def read_image(path: str | Path) -> np.ndarray:
    """8-bit BGR, turned upright."""
    check_image(path)
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f'Cannot read the image {path}: it is damaged.')
    return image
