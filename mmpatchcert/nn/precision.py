"""Which arithmetic a network runs in, and the fastest matrix product for it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.errors import InputError

DTYPES = {'float32': torch.float32, 'bfloat16': torch.bfloat16}


def resolve_precision(precision: str, device: torch.device) -> str:
    """``'auto'`` is bfloat16 where the hardware computes in it, and float32 elsewhere."""
    if precision in DTYPES:
        return precision
    if precision != 'auto':
        raise InputError(f"precision is 'auto', 'float32' or 'bfloat16'; got {precision!r}.")
    if device.type == 'cuda':
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        # oneDNN's own test is also true where it only emulates bfloat16, which is slower.
        native = device.type == 'cpu' and getattr(torch.cpu, '_is_avx512_bf16_supported', bool)()
    return 'bfloat16' if native else 'float32'


def computing_in(precision: str, device: torch.device) -> torch.autocast:
    """For networks that are run as they are."""
    kind = 'cuda' if device.type == 'cuda' else 'cpu'
    return torch.autocast(kind, torch.bfloat16, enabled=precision == 'bfloat16')


@contextmanager
def stated_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast and TF32, which would round more coarsely than the margins allow for."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn
    allowed = [backend for backend in backends if device.type == 'cuda' and backend.allow_tf32]
    for backend in allowed:
        backend.allow_tf32 = False
    try:
        with computing_in('float32', device):
            yield
    finally:
        for backend in allowed:
            backend.allow_tf32 = True


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, 'none', [], '')


@cache
def _onednn_wins() -> bool:
    """torch's default float32 product runs at half of oneDNN's speed on some processors."""
    if not torch.backends.mkldnn.is_available():
        return False
    x, weight = torch.ones(512, 384), torch.ones(768, 384)
    best = dict.fromkeys((F.linear, _onednn_linear), float('inf'))
    for _ in range(5):
        for product in best:
            start = time.perf_counter()
            product(x, weight, None)
            best[product] = min(best[product], time.perf_counter() - start)
    return best[_onednn_linear] < 0.8 * best[F.linear]


class FrozenLinear:
    """A linear layer for inference, with an optional scale on its output folded in."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, scale: Tensor | None = None
    ) -> None:
        if scale is not None:
            weight, bias = weight * scale[:, None], None if bias is None else bias * scale
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.packed = None
        if weight.device.type == 'cpu' and dtype == torch.float32 and _onednn_wins():
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.packed is None or x.requires_grad:
            return F.linear(x, self.weight, self.bias)
        return _onednn_linear(x, self.packed, self.bias)
