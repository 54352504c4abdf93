"""Pictures of what went wrong in a run: false alerts, and the placements that defeat an object."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageDraw

from mmpatchcert.engine.images import read_image
from mmpatchcert.engine.records import Record
from mmpatchcert.errors import InputError
from mmpatchcert.report.overlays import ALERT, CERTIFIED, Pen
from mmpatchcert.report.pages import data_url

SHOWN = 12
SIDE = 360

Box = Sequence[float]


@dataclass
class Case:
    image: str
    caption: str
    boxes: Sequence[tuple[Box, str, str]]
    shaded: Sequence[Box] = ()

    def picture(self) -> str | None:
        """``None`` if the file has gone, or the data set had none."""
        try:
            picture = Image.fromarray(read_image(self.image)[..., ::-1].copy())
        except (InputError, OSError):
            return None
        scale = SIDE / max(picture.size)
        width, height = (max(round(side * scale), 1) for side in picture.size)
        picture = picture.resize((width, height))
        shade = Image.new('L', picture.size)
        for box in self.shaded:
            ImageDraw.Draw(shade).rectangle([end * scale for end in box], 120)
        picture.paste(ALERT, mask=shade)
        for box, text, colour in self.boxes:
            Pen(picture).box([end * scale for end in box], text, colour)
        picture.save(jpeg := io.BytesIO(), 'JPEG', quality=80)
        return data_url(jpeg.getvalue(), 'jpeg')


@dataclass
class Gallery:
    title: str
    text: str
    total: int = 0
    cases: list[Case] = field(default_factory=list)


def _cases(record: Record) -> Iterator[tuple[str, Case]]:
    image = record['image']
    name = Path(image).name
    if record.get('alert'):
        yield (
            'alerts',
            Case(image, name, [(b, 'unexplained', ALERT) for b in record['alert_regions']]),
        )
    if record.get('verified') is False:
        yield (
            'alerts',
            Case(image, f'{name}: label {record["label"]}, predicted {record["prediction"]}', []),
        )
    if record.get('recovered'):
        yield 'extra', Case(image, name, [(box, 'extra', ALERT) for box in record['recovered']])
    failed = [
        item for item in record.get('objects', ()) if item.get('weak_spots') and not item['ignored']
    ]
    for item in failed:
        outline = [(item['box'], item['class'], CERTIFIED)]
        yield 'defeats', Case(image, f'{name}: {item["class"]}', outline, item['weak_spots'])


def galleries(records: Iterable[Record]) -> list[Gallery]:
    """Each has its first cases, one from an image."""
    kinds = {
        'alerts': Gallery('False alerts', 'Clean images that raised the alert.'),
        'extra': Gallery('Extra boxes', 'Clean images in which the defense added a box.'),
        'defeats': Gallery(
            'Placements that defeat an object',
            'With the middle of one patch in the red area, the certificate of the green object fails.',
        ),
    }
    for record in records:
        for kind, case in _cases(record):
            gallery = kinds[kind]
            gallery.total += 1
            if len(gallery.cases) < SHOWN and all(case.image != old.image for old in gallery.cases):
                gallery.cases.append(case)
    return [gallery for gallery in kinds.values() if gallery.total]
