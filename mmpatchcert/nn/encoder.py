"""A ViT's blocks, run for inference on many short sequences that cannot see one another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmpatchcert.nn.attention import Sequences
from mmpatchcert.nn.precision import FrozenLinear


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


class Block:
    """Products run in ``dtype``; the residual stream and the norms stay in float32."""

    def __init__(self, parts: BlockParts, dtype: torch.dtype) -> None:
        self.parts = parts
        fused = type(parts.act).__name__ == 'GELU'  # torch's or timm's
        gelu = getattr(parts.act, 'approximate', 'none') if fused else None
        self.act = nn.Identity() if fused else parts.act
        width = parts.qkv.out_features // 3
        scale = parts.qkv.weight.new_ones(3 * width)
        scale[:width] = (width // parts.heads) ** -0.5
        self.qkv = FrozenLinear(parts.qkv, dtype, scale)
        self.proj = FrozenLinear(parts.proj, dtype, parts.scale1)
        self.fc1 = FrozenLinear(parts.fc1, dtype, gelu=gelu)
        self.fc2 = FrozenLinear(parts.fc2, dtype, parts.scale2)

    def project(self, x: Tensor) -> Tensor:
        """Scaled queries, keys and values. Each depends on its own token alone."""
        return self.qkv(self.parts.norm1(x))

    def __call__(
        self, x: Tensor, sequences: Sequences, qkv: Tensor | None = None, keep: Tensor | None = None
    ) -> Tensor:
        """``x`` is ``[tokens, width]``. With ``keep``, only those tokens are finished and returned."""
        mixed = sequences.attend(self.project(x) if qkv is None else qkv)
        if keep is not None:
            x, mixed = x[keep], mixed[keep]
        x = self.proj(mixed).float().add_(x)
        change = self.fc2(self.act(self.fc1(self.parts.norm2(x))))
        return x + change if x.requires_grad else x.add_(change)
