"""Class names, compared across the spellings of VOC and COCO."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from mmpatchcert.errors import InputError

_VOC_TO_COCO = {
    'aeroplane': 'airplane',
    'motorbike': 'motorcycle',
    'sofa': 'couch',
    'tvmonitor': 'tv',
}


def canonical(name: str) -> str:
    """Without case, spaces and separators, and with accents composed."""
    plain = re.sub(r'[\s_-]', '', unicodedata.normalize('NFC', str(name)).casefold())
    return _VOC_TO_COCO.get(plain, plain)


class ClassIndex:
    """Finds a name in a list of classes: exactly if it is there, else by its canonical form."""

    def __init__(self, classes: Sequence[str]) -> None:
        numbered = list(enumerate(classes))[::-1]
        self._exact = {name: label for label, name in numbered}
        self._loose = {canonical(name): label for label, name in numbered}

    def get(self, name: str) -> int | None:
        return self._exact.get(name, self._loose.get(canonical(name)))


def resolve_classes(classes: Sequence[str] | Mapping[str, Any]) -> tuple[str, ...]:
    """Names as given, or those of a data set's config."""
    if not isinstance(classes, Mapping):
        return (classes,) if isinstance(classes, str) else tuple(classes)
    from mmdet.registry import DATASETS

    kind = DATASETS.get(classes['type']) if isinstance(classes['type'], str) else classes['type']
    try:
        names = getattr(kind, 'METAINFO', {}).get('classes')
        return tuple(names or DATASETS.build(dict(classes)).metainfo['classes'])
    except (OSError, KeyError, TypeError, AssertionError) as error:
        raise InputError(
            f"Could not read the detector's class names from its {classes['type']} ({error}). "
            'State them with guard(_base_, classes=[...]).'
        ) from error
