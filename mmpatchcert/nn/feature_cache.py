"""A frozen backbone's features, kept on disk so that a head can be trained again in a moment."""

from __future__ import annotations

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mmpatchcert.nn.tiled_vit import TiledViT


@torch.no_grad()
def cached_features(backbone: TiledViT, image: Tensor, view: int, folder: Path) -> Tensor:
    """``[H, W, channels]`` in float16 on the CPU, for one view of a normalised image."""
    key = hashlib.sha256(image.cpu().contiguous().numpy().data)
    key.update(
        repr((image.shape, backbone.model, backbone.pretrained, backbone.tilings[view])).encode()
    )
    path = folder / f'{key.hexdigest()[:32]}.safetensors'
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix('.partial')
        save_file({'features': backbone(image[None], [view])[0, 0].half().cpu()}, partial)
        partial.replace(path)
    return load_file(path)['features']
