"""Which arithmetic a network runs in, and the fastest matrix product for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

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


def _switches(device: torch.device) -> list[tuple[Any, str, object]]:
    backends: Any = torch.backends
    if device.type != 'cuda':
        owners = (getattr(backends.mkldnn, name, None) for name in ('matmul', 'conv'))
        return [(owner, 'fp32_precision', 'ieee') for owner in owners if owner]
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    sums = matmul, 'allow_bf16_reduced_precision_reduction', False
    if hasattr(cudnn, 'conv'):  # torch then refuses to read the older switch once this one is used
        return [sums, *((owner, 'fp32_precision', 'ieee') for owner in (matmul, cudnn.conv))]
    return [sums, *((owner, 'allow_tf32', False) for owner in (matmul, cudnn))]


@contextmanager
def stated_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast, TF32 and their like, which round more than the margins allow for."""
    with ExitStack() as stack:
        for owner, name, value in _switches(device):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.enter_context(computing_in('float32', device))
        yield


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
    x = F.linear(x, weight, bias)
    return F.gelu(x, approximate=gelu) if gelu else x


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, 'gelu' if gelu else 'none', [], gelu)


@cache
def _onednn_wins(dtype: torch.dtype) -> bool:
    """torch's default float32 product runs at half of oneDNN's speed on some processors. Its bfloat16
    one is oneDNN's already, and gains from weights that are laid out once."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    x, weight = torch.ones(512, 384), torch.ones(768, 384)
    best = dict.fromkeys((_product, _onednn_product), float('inf'))
    for _ in range(5):
        for product in best:
            start = time.perf_counter()
            product(x, weight, None, None)
            best[product] = min(best[product], time.perf_counter() - start)
    return best[_onednn_product] < 0.9 * best[_product]


class FrozenLinear:
    """A linear layer for inference.

    Args:
        scale: Multiplies the output.
        gelu: Apply a GELU with this ``approximate``, in the same pass where that is possible.
    """

    def __init__(
        self,
        layer: torch.nn.Linear,
        dtype: torch.dtype,
        scale: Tensor | None = None,
        gelu: str | None = None,
    ) -> None:
        weight, bias = layer.weight.data, None if layer.bias is None else layer.bias.data
        if scale is not None:
            weight, bias = weight * scale[:, None], None if bias is None else bias * scale
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.gelu, self.product = gelu, _product
        if weight.device.type == 'cpu' and _onednn_wins(dtype):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)
            self.product = _onednn_product

    def __call__(self, x: Tensor) -> Tensor:
        if (
            x.requires_grad and self.weight.is_mkldnn
        ):  # for attacks; oneDNN's product has no gradient
            return _product(x.to(self.weight.dtype), self.weight.to_dense(), self.bias, self.gelu)
        return self.product(x.to(self.weight.dtype), self.weight, self.bias, self.gelu)


def frozen_convolution(layer: torch.nn.Conv2d, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """``layer`` for inference in ``dtype``, with its weights converted once. They are not laid out for
    oneDNN: its layout depends on the input's size, and changing it can cost more than ten passes."""
    weight = layer.weight.data.to(dtype).contiguous(memory_format=torch.channels_last)
    bias = None if layer.bias is None else layer.bias.data.to(dtype)
    return lambda x: layer._conv_forward(x.to(dtype), weight, bias)
