"""A ViT's blocks, run for inference on many short sequences that cannot see one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmpatchcert.nn.precision import FrozenLinear

TILE_TOKENS = 100

Segments = Sequence[tuple[int, int]]  # runs of (number of sequences, tokens in each)


@dataclass(frozen=True)
class BlockParts:
    """The layers of a pre-norm transformer block, whichever library they come from."""

    norm1: nn.Module
    qkv: nn.Linear
    proj: nn.Linear
    scale1: Tensor | None
    norm2: nn.Module
    fc1: nn.Linear
    act: nn.Module
    fc2: nn.Linear
    scale2: Tensor | None
    heads: int

    @classmethod
    def from_timm(cls, block: Any) -> BlockParts:
        attn, mlp = block.attn, block.mlp
        scale1, scale2 = (getattr(ls, 'gamma', None) for ls in (block.ls1, block.ls2))
        return cls(
            block.norm1, attn.qkv, attn.proj, scale1,
            block.norm2, mlp.fc1, mlp.act, mlp.fc2, scale2, attn.num_heads,
        )  # fmt: skip


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """torch's fused kernel gains nothing from bfloat16 on a CPU, where two plain products take half
    its time. They round the scores too, so tiles, on which little time is at stake, do without."""
    if q.dtype == torch.bfloat16 and q.is_cpu and k.shape[2] > TILE_TOKENS:
        return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


class Block:
    """Products run in ``dtype``; the residual stream and the norms stay in float32."""

    def __init__(self, parts: BlockParts, dtype: torch.dtype) -> None:
        self.parts = parts
        fused = type(parts.act).__name__ == 'GELU'  # torch's or timm's
        gelu = getattr(parts.act, 'approximate', 'none') if fused else None
        self.act = nn.Identity() if fused else parts.act
        self.qkv = FrozenLinear(parts.qkv, dtype)
        self.proj = FrozenLinear(parts.proj, dtype, parts.scale1)
        self.fc1 = FrozenLinear(parts.fc1, dtype, gelu=gelu)
        self.fc2 = FrozenLinear(parts.fc2, dtype, parts.scale2)

    def project(self, x: Tensor) -> Tensor:
        """Queries, keys and values. Each depends on its own token alone."""
        return self.qkv(self.parts.norm1(x))

    def __call__(
        self, x: Tensor, segments: Segments, qkv: Tensor | None = None, keep: int | None = None
    ) -> Tensor:
        """``x`` is ``[tokens, width]``. With ``keep``, only so many leading tokens of each sequence
        are computed and returned."""
        qkv = self.project(x) if qkv is None else qkv
        sizes = [count * length for count, length in segments]
        mixed = []
        for part, shape in zip(qkv.split(sizes), segments):
            q, k, v = part.view(*shape, 3, self.parts.heads, -1).permute(2, 0, 3, 1, 4)
            attended = _attend(q[:, :, :keep], k, v)
            mixed.append(attended.transpose(1, 2).flatten(2).flatten(0, 1))
        if keep is not None:
            parts = zip(x.split(sizes), segments)
            x = torch.cat([part.view(*shape, -1)[:, :keep].flatten(0, 1) for part, shape in parts])
        x = self.proj(mixed[0] if len(mixed) == 1 else torch.cat(mixed)).float().add_(x)
        change = self.fc2(self.act(self.fc1(self.parts.norm2(x))))
        return x + change if x.requires_grad else x.add_(change)
