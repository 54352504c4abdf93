"""A prediction drawn on its image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

CERTIFIED, PLAIN, ALERT, HEAT = '#009e73', '#555555', '#d50000', '#ffc400'


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's has accents, Greek and Cyrillic."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), 'fonts/ttf/DejaVuSans.ttf'), size)


class Pen:
    def __init__(self, picture: Image.Image) -> None:
        self.canvas, self.size = ImageDraw.Draw(picture), picture.size
        self.font = _font(max(max(picture.size) // 40, 11))

    def label(self, text: str, x: float, y: float, colour: str) -> None:
        width, height = self.canvas.textbbox((0, 0), f'{text}g', self.font)[2:]
        x, y = max(min(x, self.size[0] - width), 0), max(min(y, self.size[1] - height - 2), 0)
        self.canvas.rectangle((x, y, x + width, y + height + 1), colour)
        self.canvas.text((x + 2, y), text, 'white', self.font)

    def box(self, box: Sequence[float], text: str, colour: str) -> None:
        (x1, x2), (y1, y2) = sorted(box[::2]), sorted(box[1::2])
        self.canvas.rectangle((x1, y1, x2, y2), outline=colour, width=max(max(self.size) // 250, 2))
        self.label(text, x1, y1, colour)


def remarks(result: Mapping[str, Any]) -> list[str]:
    """What a defense says of a classifier's label."""
    words = {'verified': 'verified', 'label_certified': 'label certified'}
    return ['NOT ' * (not result[key]) + word for key, word in words.items() if key in result]


def draw(
    pixels: np.ndarray, result: Mapping[str, Any], heat: np.ndarray | None = None
) -> np.ndarray:
    """BGR in and out. ``heat`` is stretched over the image, and shown strongly where it exceeds 1."""
    picture = Image.fromarray(np.ascontiguousarray(pixels[..., ::-1]))
    if heat is not None:
        opacity = np.where(heat > 1, 110, heat * 40).astype(np.uint8)
        picture.paste(
            HEAT, mask=Image.fromarray(opacity).resize(picture.size, Image.Resampling.NEAREST)
        )
    pen = Pen(picture)
    for item in reversed(result.get('boxes', ())):
        name = f'{item["class"]} {item["score"]:.2f}'
        if item['flagged']:
            pen.box(item['box'], 'unexplained', ALERT)
        elif item['region_certified']:
            pen.box(item['box'], f'{name}, region certified', CERTIFIED)
        else:
            pen.box(item['box'], name, PLAIN)
    if result.get('alert'):
        pen.label('ALERT: an object may be hidden', 0, picture.height, ALERT)
    if 'label' in result:
        if result.get('dissenting_mask'):
            pen.box(result['dissenting_mask'], 'dissent', ALERT)
        sure = result.get('label_certified', result.get('verified'))
        colour = ALERT if result.get('verified') is False else CERTIFIED if sure else PLAIN
        name = (result['class'] or str(result['label'])).split(',')[0]
        pen.label(', '.join([name, *remarks(result)]), 0, picture.height, colour)
    return np.ascontiguousarray(np.asarray(picture)[..., ::-1])
