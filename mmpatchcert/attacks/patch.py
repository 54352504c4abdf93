"""Placing a patch and optimising its pixels. Images are ``[3, height, width]``, from 0 to 255."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.errors import InputError

CHECK_EVERY = 10
LARGEST_STEP = 40.0  # grey levels


class Goal(NamedTuple):
    """``loss`` is to be minimised. ``reached`` judges a whole-numbered image on the real model."""

    loss: Callable[[Tensor], Tensor]
    reached: Callable[[Tensor], bool]


@torch.enable_grad()
def _gradient(goal: Goal, image: Tensor) -> Tensor:
    image = image.detach().float().requires_grad_()
    loss = goal.loss(image)
    if not loss.requires_grad:
        raise InputError('This model gives no gradient, so an attack on it would show nothing.')
    return torch.autograd.grad(loss, image)[0].nan_to_num(0)


def place(goal: Goal, image: Tensor, size: tuple[int, int], count: int) -> list[list[int]]:
    """Boxes ``(x1, y1, x2, y2)`` for the patches, where the loss depends most on the pixels."""
    height, width = (min(side, pixels) for side, pixels in zip(size, image.shape[1:]))
    saliency, boxes = _gradient(goal, image).abs().sum(0, keepdim=True), []
    for _ in range(count):
        sums = F.avg_pool2d(F.avg_pool2d(saliency, (height, 1), 1), (1, width), 1)[0]
        y, x = divmod(int(sums.argmax()), sums.shape[1])
        boxes.append([x, y, x + width, y + height])
        saliency[:, y : y + height, x : x + width] = 0
    return boxes


def optimise(goal: Goal, image: Tensor, boxes: list[list[int]], steps: int) -> Tensor:
    """Adam on the pixels in ``boxes``, until the goal is reached. No other pixel changes."""
    inside = torch.zeros_like(image, dtype=torch.bool)
    for x1, y1, x2, y2 in boxes:
        inside[:, y1:y2, x1:x2] = True
    pixels = image.float().clone()
    adam = torch.optim.Adam([pixels], betas=(0.7, 0.99), eps=1e-16)

    def patched() -> Tensor:
        return torch.where(inside, pixels.round().to(image.dtype), image)

    for step in range(steps):
        if step % CHECK_EVERY == 0 and goal.reached(patched()):
            break
        adam.param_groups[0]['lr'] = LARGEST_STEP * (0.55 + 0.45 * math.cos(math.pi * step / steps))
        pixels.grad = torch.where(inside, _gradient(goal, pixels), 0)
        adam.step()
        pixels[inside] = pixels[inside].clamp(0, 255)
    return patched()
