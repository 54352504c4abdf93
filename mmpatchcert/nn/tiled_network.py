"""Any timm network, run on each tile of an image alone and enlarged, so that a tile is one cell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import timm
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.errors import check_whole
from mmpatchcert.nn.precision import computing_in, resolve_precision
from mmpatchcert.nn.views import ViewBackbone


class TiledNetwork(ViewBackbone):
    """A cell holds what the network's last layer reads, so a trained classifier needs no more training.

    Args:
        tile, enlarged: The side of a tile in pixels, in the image and as the network gets it.
        options: For ``timm.create_model``.
    """

    precision: str = 'auto'

    def __init__(self, model: str, tile: int = 56, enlarged: int = 128, **options: Any) -> None:
        super().__init__()
        check_whole('tile', tile, 1)
        check_whole('enlarged', enlarged, 1)
        network: Any = timm.create_model(model, num_classes=0, **options)
        self.network: Any = network
        self.tile, self.enlarged = tile, enlarged
        self.out_channels = network.head_hidden_size

    def geometry(self, height: int, width: int) -> Geometry:
        tile = self.tile
        return Geometry(
            *(Axis.sliding(side, -(-side // tile), tile, tile) for side in (height, width))
        )

    def forward(self, images: Tensor) -> Tensor:
        tile = self.tile
        padded = F.pad(images, (0, -images.shape[3] % tile, 0, -images.shape[2] % tile))
        tiles = padded.unfold(2, tile, tile).unfold(3, tile, tile).permute(0, 2, 3, 1, 4, 5)
        enlarged = F.interpolate(tiles.flatten(0, 2), self.enlarged, mode='bicubic')
        with computing_in(resolve_precision(self.precision, images.device), images.device):
            features = self.network(enlarged)
        return features.float().unflatten(0, tiles.shape[:3])[:, None]

    def split_published(
        self, weights: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """This module's and the last layer's weights in a timm checkpoint."""
        last = f'{self.network.pretrained_cfg["classifier"]}.'
        return (
            {f'network.{k}': v for k, v in weights.items() if not k.startswith(last)},
            {k.removeprefix(last): v for k, v in weights.items() if k.startswith(last)},
        )
