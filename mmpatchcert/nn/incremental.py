"""A convolutional network on a series of inputs, each of which differs from the last in one strip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


def _largest(setting: int | tuple[int, ...]) -> int:
    return max(setting) if isinstance(setting, tuple) else setting


@dataclass(frozen=True)
class Stage:
    """Along each axis, output ``i`` depends on the inputs within ``reach`` of ``i * stride`` alone."""

    layers: nn.Module
    stride: int
    reach: int

    @classmethod
    def of(cls, layers: nn.Module, path: Iterable[Any]) -> Stage:
        """``path`` holds the layers on the furthest-reaching way through, with centred windows. A
        shortcut may pool each ``stride`` inputs."""
        stride, reach = 1, 0
        for layer in path:
            if isinstance(layer, nn.Conv2d | nn.MaxPool2d):
                reach += _largest(layer.kernel_size) // 2 * _largest(layer.dilation) * stride
                stride *= _largest(layer.stride)
        return cls(layers, stride, max(reach, stride - 1))

    def affected(self, changed: slice, outputs: int) -> slice:
        start = max(-((self.reach - changed.start) // self.stride), 0)
        return slice(start, min((changed.stop - 1 + self.reach) // self.stride + 1, outputs))

    def update(self, x: Tensor, changed: Sequence[slice], output: Tensor) -> list[slice]:
        """Bring ``output`` up to date with these rows and columns of ``x``, and say which of its own
        changed. The piece is run with a rim, whose outputs see padding and are thrown away."""
        stale = [self.affected(run, size) for run, size in zip(changed, output.shape[-2:])]
        needed, inner = [], []
        for run in stale:
            first = max(run.start + -self.reach // self.stride, 0)
            needed.append(slice(first * self.stride, (run.stop - 1) * self.stride + self.reach + 1))
            inner.append(slice(run.start - first, run.stop - first))
        piece = x[..., needed[0], needed[1]].contiguous(memory_format=torch.channels_last)
        output[..., stale[0], stale[1]] = self.layers(piece)[..., inner[0], inner[1]]
        return stale


class Incremental:
    """Computes again only what the change from the last input can reach. Its results are the network's
    up to rounding, and that rounding depends on every earlier input."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.maps: list[Tensor] = []  # the last input, and each stage's output for it

    def __call__(self, x: Tensor) -> list[Tensor]:
        """The output of every stage, which the next call overwrites."""
        if not self.maps or self.maps[0].shape != x.shape:
            self.maps = [x.clone()]
            for stage in self.stages:
                self.maps.append(stage.layers(self.maps[-1]))
        elif (differs := (x != self.maps[0]).flatten(0, 1).any(0)).any():
            self.maps[0].copy_(x)
            lines = (differs.any(across).nonzero() for across in (1, 0))
            changed = [slice(int(line[0]), int(line[-1]) + 1) for line in lines]
            for stage, before, output in zip(self.stages, self.maps, self.maps[1:]):
                changed = stage.update(before, changed, output)
        return self.maps[1:]
