"""HTML from the templates. Whatever a user named stays text, and pictures are embedded."""

from __future__ import annotations

import base64
from typing import Any

import jinja2

from mmpatchcert.engine.console import COLUMNS, LABELS, percent

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader('mmpatchcert.report'),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters['percent'] = percent
_TEMPLATES.globals.update(LABELS=LABELS, COLUMNS=COLUMNS)


def data_url(content: bytes, kind: str) -> str:
    return f'data:image/{kind};base64,{base64.b64encode(content).decode()}'


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors='backslashreplace')
