"""A frozen ViT run on each tile of an image alone, so that a token's footprint is its tile."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.errors import InputError
from mmpatchcert.nn.attention import Sequences
from mmpatchcert.nn.encoder import Block, BlockParts
from mmpatchcert.nn.lanes import in_lanes, lanes_for
from mmpatchcert.nn.precision import DTYPES, resolve_precision
from mmpatchcert.nn.views import ViewBackbone

DINOV2_SMALL = 'vit_small_patch14_dinov2.lvd142m'
CHUNK_TOKENS = 1500

# A view is (tile height, tile width, row shift, column shift) in tokens; a side of 0 spans the image.
# With every diagonal shift, some view has a tile border right beside any patch.
Tiling = tuple[int, int, int, int]
SHIFTED: tuple[Tiling, ...] = tuple((6, 6, shift, shift) for shift in range(6))


def _tiles(cells: int, side: int, shift: int) -> list[tuple[int, int]]:
    cuts = range(shift % side, cells, side) if side else ()
    return list(pairwise(sorted({0, *cuts, cells})))


class _Chunk(NamedTuple):
    """Tiles, each led by its class token, that go through all blocks while they are in the cache."""

    tiles: Sequences
    source: Tensor  # [tokens]: 0 for a class token, else 1 + the cell's flat index
    position: Tensor  # [tokens]: a row of the layout's positions
    target: Tensor  # [tokens]: 0 for a class token, else 1 + the flat index in [views, H, W]


class _Layout(NamedTuple):
    lengths: Tensor  # [tiles]
    positions: Tensor  # those of each shape of tile, end to end
    chunks: list[_Chunk]


class _Trunk:
    """The pretrained network on one device, in one precision."""

    def __init__(self, name: str, pretrained: bool, device: torch.device, precision: str) -> None:
        with torch.inference_mode(False), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # makes pretrained=False reproducible
            try:
                vit: Any = timm.create_model(name, pretrained=pretrained, num_classes=0)
            except Exception as error:
                raise InputError(
                    f'Could not get the weights of timm/{name} from huggingface.co ({error}). Check '
                    'the connection, or copy the Hugging Face cache (HF_HOME) from a connected machine.'
                ) from error
            self.vit = vit.eval().requires_grad_(False).to(device)
            self.blocks = [Block(BlockParts.from_timm(b), DTYPES[precision]) for b in vit.blocks]
        self.layout, self.positions = lru_cache(64)(self._layout), lru_cache(256)(self._positions)

    def _positions(self, height: int, width: int) -> Tensor:
        """Cut from the middle of a square embedding. Squeezing it to a strip gives worse features."""
        vit, side = self.vit, max(height, width)
        lead, grid = vit.pos_embed[0, :1], vit.pos_embed[0, 1:]
        grid = grid.T.unflatten(1, vit.patch_embed.grid_size)[None]
        grid = F.interpolate(grid, (side, side), mode='bicubic', antialias=True)[0]
        grid = grid.narrow(1, (side - height) // 2, height).narrow(2, (side - width) // 2, width)
        return torch.cat([lead, grid.flatten(1).T])

    def _layout(self, tilings: tuple[Tiling, ...], height: int, width: int) -> _Layout:
        by_shape = defaultdict(list)
        for view, (tile_y, tile_x, shift_y, shift_x) in enumerate(tilings):
            for ys, xs in product(_tiles(height, tile_y, shift_y), _tiles(width, tile_x, shift_x)):
                by_shape[ys[1] - ys[0], xs[1] - xs[0]].append((view, slice(*ys), slice(*xs)))
        shapes = sorted(by_shape.items(), key=lambda item: math.prod(item[0]))
        with torch.inference_mode(False):
            numbers = 1 + torch.arange(len(tilings) * height * width).view(-1, height, width)
            indices, positions, start = [], [], 0
            for (rows, cols), tiles in shapes:
                positions.append(self.positions(rows, cols))
                position = torch.arange(start, start := start + 1 + rows * cols)
                for view, y, x in tiles:
                    source, target = F.pad(numbers[[0, view], y, x].flatten(1), (1, 0))
                    indices.append(torch.stack([source, position, target]))
            device, heads = self.vit.pos_embed.device, self.blocks[0].parts.heads
            lengths = torch.tensor([tile.shape[1] for tile in indices])
            total = int(lengths.sum())
            count = 2 * -(-total // (2 * CHUNK_TOKENS)) if device.type == 'cpu' else 1  # two lanes
            sizes = ((lengths.cumsum(0) - 1) * count // total).unique(return_counts=True)[1]
            parts = lengths.split(sizes.tolist())
            joined = torch.cat(indices, 1).to(device).split([int(part.sum()) for part in parts], 1)
            chunks = [_Chunk(Sequences(a, heads, device), *b) for a, b in zip(parts, joined)]
            return _Layout(lengths, torch.cat(positions), chunks)

    def __call__(self, image: Tensor, tilings: tuple[Tiling, ...]) -> Tensor:
        """``[views, H, W, width]``"""
        embedded = self.vit.patch_embed.proj(image)
        width, *grid = embedded.shape
        layout = self.layout(tilings, *grid)
        tokens = torch.cat([self.vit.cls_token[0], embedded.flatten(1).T])
        features = tokens.new_empty(1 + len(tilings) * math.prod(grid), width)

        def run(chunk: _Chunk) -> None:
            x = tokens.index_select(0, chunk.source)
            x = self.vit.norm_pre(x.add_(layout.positions.index_select(0, chunk.position)))
            for block in self.blocks:
                x = block(x, chunk.tiles)
            features.index_copy_(0, chunk.target, self.vit.norm(x))

        in_lanes(run, layout.chunks, lanes_for(image))
        return features[1:].view(len(tilings), *grid, width)


_trunk = cache(_Trunk)


class TiledViT(ViewBackbone):
    """Each cell is a token. The tile's class token is left out, since a head overfits to it.

    Args:
        model: A timm ViT with one class token. Its weights come from huggingface.co on first use.
        tilings: The views; see ``Tiling``.
        precision: ``'float32'``, ``'bfloat16'`` or ``'auto'``.
    """

    frozen = True
    precision: str

    def __init__(
        self,
        model: str = DINOV2_SMALL,
        tilings: Sequence[Sequence[int]] = SHIFTED,
        precision: str = 'auto',
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        if not tilings or any(len(tiling) != 4 or min(tiling) < 0 for tiling in tilings):
            raise InputError(
                'Each tiling is (tile height, tile width, row shift, column shift) in tokens, '
                f'none below 0; got {tilings}.'
            )
        with torch.device('meta'):
            outline: Any = timm.create_model(model, num_classes=0)
        if type(outline).__name__ != 'VisionTransformer' or outline.no_embed_class or (
            outline.cls_token is None or outline.num_prefix_tokens != 1
        ):  # fmt: skip
            raise InputError(f'{model} is not a plain timm ViT with one embedded class token.')
        self.model, self.pretrained, self.precision = model, pretrained, precision
        self.tilings: tuple[Tiling, ...] = tuple((a, b, c, d) for a, b, c, d in tilings)
        self.token: int = outline.patch_embed.patch_size[0]
        self.out_channels = outline.embed_dim

    def _cells(self, pixels: int) -> int:
        """A last token that would lie mostly outside the image is left out."""
        return max((pixels + self.token // 2 - 1) // self.token, 1)

    def _axis(self, pixels: int, dim: int) -> Axis:
        cells = self._cells(pixels)
        views = [_tiles(cells, tiling[dim], tiling[dim + 2]) for tiling in self.tilings]
        runs = torch.tensor([[tile for tile in tiles for _ in range(*tile)] for tiles in views])
        centres = (torch.arange(cells).double() + 0.5) * self.token
        return Axis(pixels, centres, (runs * self.token).clamp(max=pixels))

    def geometry(self, height: int, width: int) -> Geometry:
        return Geometry(self._axis(height, 0), self._axis(width, 1))

    def trunk(self, device: torch.device) -> _Trunk:
        precision = resolve_precision(self.precision, device)
        return _trunk(self.model, self.pretrained, device, precision)

    def forward(self, images: Tensor, views: Sequence[int] | None = None) -> Tensor:
        trunk = self.trunk(images.device)
        tilings = self.tilings if views is None else tuple(self.tilings[view] for view in views)
        pad_y, pad_x = (self._cells(side) * self.token - side for side in images.shape[-2:])
        features = [trunk(image, tilings) for image in F.pad(images, (0, pad_x, 0, pad_y))]
        return features[0][None] if len(features) == 1 else torch.stack(features)
