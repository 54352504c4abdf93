"""A ViT's logits with some tokens dropped, for many masks at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.nn.attention import Sequences
from mmpatchcert.nn.encoder import Block, BlockParts
from mmpatchcert.nn.lanes import in_lanes, lanes_for
from mmpatchcert.nn.precision import DTYPES, computing_in


class _Reached(Exception):
    """Ends a forward pass at the layer that was wanted."""


def input_of(layer: nn.Module, network: Callable[[Tensor], object], images: Tensor) -> Tensor:
    """What ``network`` gives to ``layer``. Asking the network itself mirrors none of its variants."""

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(inputs[0])

    with layer.register_forward_pre_hook(stop):
        try:
            network(images)
        except _Reached as reached:
            return reached.args[0]
    raise AssertionError(f'The network never calls its {type(layer).__name__}.')


@dataclass(frozen=True)
class ViTParts:
    """A plain ViT, whichever library it comes from.

    Attributes:
        network: From images onwards; it is run only as far as its first block.
        stem: The convolution that makes tokens. The network may pad the image for it, at the far
            ends or, if ``centred``, at both.
        parts: Of each block, or ``None`` if they have more layers than ``BlockParts`` describes.
        head: From the last block's tokens to logits, for any number of tokens.
        extra: How many class, distillation and register tokens lead the sequence.
        pooled: Whether ``head`` reads more than those.
    """

    network: Callable[[Tensor], object]
    stem: nn.Conv2d
    centred: bool
    blocks: Sequence[nn.Module]
    parts: Sequence[BlockParts] | None
    head: Callable[[Tensor], Tensor]
    extra: int
    pooled: bool

    def geometry(self, images: Tensor) -> Geometry:
        """The real token grid for inputs of this size."""
        stem, padded = self.stem, input_of(self.stem, self.network, images[:1])
        axes = []
        for dim, cells in enumerate(stem(padded).shape[-2:]):
            pixels = images.shape[2 + dim]
            before = int(stem.padding[dim]) + self.centred * (padded.shape[2 + dim] - pixels) // 2
            size = (stem.kernel_size[dim] - 1) * stem.dilation[dim] + 1
            axes.append(Axis.sliding(pixels, cells, size, stem.stride[dim], before))
        return Geometry(*axes)

    def embed(self, images: Tensor) -> Tensor:
        """``[N, tokens, width]``, with their positions."""
        return input_of(self.blocks[0], self.network, images)

    def visible(self, hidden: Tensor) -> Tensor:
        """``[masks, tokens]``: which tokens lie outside each of the masks ``[masks, H, W]``."""
        return F.pad(~hidden.flatten(1), (self.extra, 0), value=True)

    def run_blocks(self, tokens: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens)
        return tokens


class MaskedViT:
    """For inference. It holds copies of the weights, so make a new one when they change."""

    def __init__(self, vit: ViTParts) -> None:
        self.vit = vit
        self._blocks = cache(lambda name: [Block(part, DTYPES[name]) for part in vit.parts or ()])

    def _run(self, x: Tensor, lengths: Tensor, precision: str, qkv: Tensor | None = None) -> Tensor:
        """The logits of the sequences that make up ``x``, the shortest first."""
        blocks = self._blocks(precision)
        # A pair stays together, so that a probe finds a head that mixes its batch.
        shares = lengths.tensor_split(lanes_for(x) if len(lengths) >= 4 else 1)
        sizes = [int(share.sum()) for share in shares]
        pieces = zip(x.split(sizes), shares, repeat(None) if qkv is None else qkv.split(sizes))
        return torch.cat(
            in_lanes(lambda piece: self._logits(blocks, precision, *piece), pieces, len(shares))
        )

    def _logits(
        self, blocks: list[Block], precision: str, x: Tensor, lengths: Tensor, qkv: Tensor | None
    ) -> Tensor:
        vit = self.vit
        if blocks:
            layout = Sequences(lengths, blocks[0].parts.heads, x.device)
            for block in blocks[:-1]:
                x, qkv = block(x, layout, qkv), None
            x = blocks[-1](x, layout, qkv, None if vit.pooled else layout.leading(vit.extra))
            if not vit.pooled:
                return vit.head(x.view(-1, vit.extra, x.shape[-1]))
        logits = []
        sizes, counts = lengths.unique_consecutive(return_counts=True)
        for part, count in zip(x.split((sizes * counts).tolist()), counts.tolist()):
            sequences = part.unflatten(0, (count, -1))
            if not blocks:
                with computing_in(precision, x.device):
                    sequences = vit.run_blocks(sequences)
            logits.append(vit.head(sequences.float()))
        return torch.cat(logits)

    def of_images(self, images: Tensor, precision: str) -> Tensor:
        """The logits of whole images."""
        tokens = self.vit.embed(images)
        lengths = torch.full((len(tokens),), tokens.shape[1])
        return self._run(tokens.flatten(0, 1), lengths, precision)

    def of_masks(self, tokens: Tensor, precision: str) -> Callable[[Tensor, Tensor], Tensor]:
        """From masks ``[masks, H, W]``, and the image that each lies on, to logits. ``tokens`` is
        ``[images, tokens, width]``. The masks of an image share only what depends on one token: the
        embedding, the first norm and the first projection."""
        flat = tokens.flatten(0, 1)
        projected = cache(lambda: self._blocks(precision)[0].project(flat))

        def logits(hidden: Tensor, images: Tensor) -> Tensor:
            visible = self.vit.visible(hidden)
            lengths, order = visible.sum(1).sort(stable=True)
            rows, kept = visible[order].nonzero().T
            kept = (images[order][rows] * tokens.shape[1] + kept).to(tokens.device)
            qkv = projected()[kept] if self.vit.parts else None
            return self._run(flat[kept], lengths, precision, qkv)[order.argsort()]

        return logits
