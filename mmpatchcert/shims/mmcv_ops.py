"""A stand-in for ``mmcv._ext`` on torchvision, since mmcv 2.1 does not compile against current torch.

The functions take the arguments of mmcv's compiled operators, which write into their ``output``.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.abc import Loader
from types import ModuleType
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

from mmpatchcert.errors import InputError

AVERAGE_POOLING = 1


def _needs_mmcv(name: str) -> NoReturn:
    raise InputError(
        f'This model uses the operator {name}, which needs the full mmcv; mmcv-lite lacks it. '
        'Install the compiled mmcv 2.1, as "mmpatchcert doctor" describes.'
    )


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)


def _roi_align(features: Tensor, rois: Tensor, kw: dict[str, Any]) -> Tensor:
    if kw['pool_mode'] != AVERAGE_POOLING:
        _needs_mmcv('RoIAlign with max pooling')
    size = kw['aligned_height'], kw['aligned_width']
    return ops.roi_align(
        features, rois, size, kw['spatial_scale'], kw['sampling_ratio'], kw['aligned']
    )


def _gradient(function: Callable[[Tensor], Tensor], at: Tensor, upstream: Tensor | None) -> Tensor:
    with torch.enable_grad():
        at = at.detach().requires_grad_()
        return torch.autograd.grad(function(at), at, upstream)[0]


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_: Tensor, **kw: Any
) -> None:
    output.copy_(_roi_align(features, rois, kw))


def roi_align_backward(
    upstream: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, output: Tensor, **kw: Any
) -> None:
    output.copy_(_gradient(lambda features: _roi_align(features, rois, kw), output, upstream))


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, kw: dict[str, float]) -> Tensor:
    if weight.numel():
        _needs_mmcv('focal loss with class weights')
    targets = F.one_hot(labels, logits.shape[1] + 1)[:, :-1].to(logits.dtype)
    return ops.sigmoid_focal_loss(logits, targets, kw['alpha'], kw['gamma'])


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **kw: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, kw))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **kw: float
) -> None:
    output.copy_(_gradient(lambda x: _focal_loss(x, labels, weight, kw).sum(), logits, None))


def _deformed(x: Tensor, offset: Tensor, *arguments: Any) -> Tensor:
    """torchvision reads outside its memory at a NaN offset. Such a place is NaN in the output instead."""
    return ops.deform_conv2d(x, offset.nan_to_num(0), *arguments) + 0 * offset.sum(1, keepdim=True)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **kw: int
) -> None:
    stride, padding, dilation = ((kw[f'{k}H'], kw[f'{k}W']) for k in ('d', 'pad', 'dilation'))
    output.copy_(_deformed(x, offset, weight, None, stride, padding, dilation))


def modulated_deform_conv_forward(
    x: Tensor, weight: Tensor, bias: Tensor, _ones: Tensor, offset: Tensor, mask: Tensor,
    output: Tensor, _columns: Tensor, **kw: int,
) -> None:  # fmt: skip
    stride, padding, dilation = (
        (kw[f'{k}_h'], kw[f'{k}_w']) for k in ('stride', 'pad', 'dilation')
    )
    used_bias = bias if kw['with_bias'] else None
    output.copy_(_deformed(x, offset, weight, used_bias, stride, padding, dilation, mask))


STAND_INS = (
    nms,
    roi_align_forward,
    roi_align_backward,
    sigmoid_focal_loss_forward,
    sigmoid_focal_loss_backward,
    deform_conv_forward,
    modulated_deform_conv_forward,
)


def _absent(name: str) -> Callable[..., NoReturn]:
    """mmcv asks for every operator at import, so one without a stand-in fails only when called."""
    if name.startswith('_'):
        raise AttributeError(name)
    return lambda *args, **kwargs: _needs_mmcv(name)


class StandInLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({op.__name__: op for op in STAND_INS}, __getattr__=_absent)
