"""Backbones with footprints, as configs name them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mmpatchcert.errors import InputError
from mmpatchcert.nn.bagnet import BagNet
from mmpatchcert.nn.tiled_network import TiledNetwork
from mmpatchcert.nn.tiled_vit import TiledViT
from mmpatchcert.nn.views import ViewBackbone
from mmpatchcert.registry import MODELS

MODELS.register_module(module=BagNet)
MODELS.register_module(module=TiledViT)
MODELS.register_module(module=TiledNetwork)


def build_backbone(settings: Mapping[str, Any]) -> ViewBackbone:
    backbone = MODELS.build(dict(settings))
    if not isinstance(backbone, ViewBackbone):
        raise InputError(
            f'{type(backbone).__name__} declares no footprints, so it cannot give a certificate. A '
            'local backbone derives from mmpatchcert.nn.views.ViewBackbone.'
        )
    return backbone
