"""Attention within each of many sequences that lie end to end, and cannot see one another."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_SUM = 1e-30  # of a row of exponentials that has lost nothing to underflow
MOST_PADDING = 2.9  # the longest sequence of a group over its shortest


def _attend(q: Tensor, k: Tensor, v: Tensor, real: Tensor | None) -> Tensor:
    """``[sequences, heads, tokens, width]``, from scaled queries and the keys that are ``real``.

    On a CPU, plain products take as little as a third of the time of torch's fused kernel, if the
    exponentials are taken without first subtracting each row's largest score. A head in which that
    leaves the range of numbers is done again, alone, so that no sequence affects another."""
    if not q.is_cpu or q.requires_grad:
        return F.scaled_dot_product_attention(q, k, v, real, scale=1)
    weights = (q @ k.mT).exp_()
    if real is not None:
        weights *= real.to(weights.dtype)
    sums = weights.sum(-1, keepdim=True)
    mixed = (weights @ v).div_(sums)
    least, most = map(float, sums.aminmax())
    if not LEAST_SUM < least <= most < 1 / LEAST_SUM:
        sums = sums.float()
        lost = ~((sums > LEAST_SUM) & (sums < 1 / LEAST_SUM)).flatten(2).all(2)
        mask = None if real is None else real.expand(*lost.shape, 1, -1)[lost][None]
        q, k, v = (part[lost][None] for part in (q, k, v))
        mixed[lost] = F.scaled_dot_product_attention(q, k, v, mask, scale=1)[0]
    return mixed


class _Group(NamedTuple):
    """Sequences of like length. Each is padded with its own first token, so no other can reach it."""

    rows: Tensor  # [3, sequences, heads, tokens]: where each query, key and value lies
    real: Tensor | None  # [sequences, 1, 1, tokens]


class Sequences:
    """The layout of ``[tokens, width]``, worked out once for all blocks.

    Attributes:
        starts: The first token of each sequence.
    """

    def __init__(self, lengths: Tensor, heads: int, device: torch.device) -> None:
        starts = lengths.cumsum(0) - lengths
        self.heads, self.starts, self._groups = heads, starts.to(device), []
        back, done = torch.empty(int(lengths.sum()), heads, dtype=torch.long), 0
        waiting = torch.ones_like(lengths, dtype=torch.bool)
        while waiting.any():
            longest = int(lengths[waiting].max())
            chosen = waiting & (lengths * MOST_PADDING >= longest)
            waiting &= ~chosen
            real = torch.arange(longest) < lengths[chosen, None]
            tokens = starts[chosen, None] + real * torch.arange(longest)
            columns = torch.arange(3 * heads, device=device).view(3, 1, heads, 1)
            rows = 3 * heads * tokens[:, None].to(device) + columns
            mask = None if real.all() else real[:, None, None].to(device)
            self._groups.append(_Group(rows, mask))
            places = torch.arange(done, done := done + rows[0].numel()).view(rows[0].shape)
            back[tokens[real]] = places.transpose(1, 2)[real]
        self._back = back.to(device)

    def __len__(self) -> int:
        return len(self._back)

    def leading(self, count: int) -> Tensor:
        """The first ``count`` tokens of each sequence."""
        return (self.starts[:, None] + torch.arange(count, device=self.starts.device)).flatten()

    def attend(self, qkv: Tensor) -> Tensor:
        """From ``[tokens, 3 × width]``, whose queries are scaled, to ``[tokens, width]``."""
        flat, mixed = qkv.view(len(qkv) * 3 * self.heads, -1), []
        for rows, real in self._groups:
            q, k, v = flat.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            mixed.append(_attend(q, k, v, real).flatten(0, 2))
        joined = torch.cat(mixed) if len(mixed) > 1 else mixed[0]
        return joined.index_select(0, self._back.flatten()).view(len(qkv), -1)
