"""A defended detector's object, under a hiding attack."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torchvision.ops import box_iou

from mmpatchcert.attacks.audit import Verdict, Victim
from mmpatchcert.core.objectseeker import kept_parts
from mmpatchcert.core.threat import Resampling
from mmpatchcert.det.detectorguard import DetectorGuard
from mmpatchcert.det.examples import detect
from mmpatchcert.det.head import cells_near
from mmpatchcert.det.matching import IOU
from mmpatchcert.det.rounded import rounded
from mmpatchcert.det.transforms import annotations_of
from mmpatchcert.engine.images import read_image
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.errors import InputError
from mmpatchcert.nn.frame import INPUT_SIZE, input_size
from mmpatchcert.nn.precision import resolve_precision

NEAR_IOU = 0.3  # the plain attack also lowers boxes that could slip into a match


class _Attached(TorchFunctionMode):
    """MMDetection's one-stage heads detach their scores as they predict."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is Tensor.detach else func(*args, **(kwargs or {}))


def _fitting(side: int, resize: Resampling) -> int:
    """The largest run of source pixels that touches at most ``side`` input pixels."""
    fitting = [run for run in range(1, resize.source + 1) if resize.touched(run) <= side]
    if not fitting:
        raise InputError(f'Even one source pixel touches more than {side} input pixels.')
    return fitting[-1]


@lru_cache(1)
def _stand_in(model: Any) -> Any:
    """The detector that gives the gradients. Every verdict is the real one's."""
    model.prepare()
    return rounded(model.base, resolve_precision(model.precision, model.data_preprocessor.device))


def _array(image: Tensor) -> np.ndarray:
    return image.permute(1, 2, 0).contiguous().numpy()


class LabelledObject(Victim):
    """The patch goes on the source image. The object is found by a returned box of any class at IoU 0.5."""

    def __init__(
        self, guarded: ImageModel, pixels: np.ndarray, box: list[float], label: int
    ) -> None:
        self.guarded, self.box = guarded, torch.tensor([box])
        self.model: Any = guarded.model
        self.stand_in = _stand_in(self.model)
        self.image = torch.from_numpy(pixels).permute(2, 0, 1)
        threat, size = self.model.threat, (pixels.shape[0], pixels.shape[1])
        self.resized = input_size(*size, INPUT_SIZE)
        height, width = (
            side if threat.frame == 'source' else _fitting(side, Resampling(source, target))
            for side, source, target in zip(threat.size, size, self.resized)
        )
        self.size, self.count = (height, width), threat.count
        clean = guarded(pixels)
        self.certified = not clean.get('alert') and clean.evidence.certify(box)['anywhere']
        self.target = {'box': box, 'class': self.model.classes[label]}
        packed = guarded.pack(pixels)
        self.inputs, self.sample = packed['inputs'][0].float(), packed['data_samples'][0]
        self.sample.pop('source')

    def _overlaps(self, found: InstanceData) -> Tensor:
        return box_iou(found.bboxes.detach().float().cpu(), self.box)[:, 0].nan_to_num(0)

    def box_loss(self, image: Tensor, overlap: float) -> Tensor:
        """On the boxes whose IoU with the object exceeds ``overlap``. The pipeline has no gradient, so
        its resize is done again here, into its own padding."""
        scale = self.sample.get('scale_factor', (1, 1))[::-1]
        height, width = (round(side * factor) for side, factor in zip(image.shape[1:], scale))
        top, _, left, _ = map(int, self.sample.get('border', (0, 0, 0, 0)))
        inputs = self.inputs.clone()
        resized = F.interpolate(image[None], (height, width), mode='bilinear')[0]
        inputs[:, top : top + height, left : left + width] = resized
        batch = {'inputs': [inputs], 'data_samples': [self.sample.new()]}
        with _Attached():
            found = self.stand_in.test_step(batch)[0].pred_instances
        if not len(found):
            return 0 * image.sum()
        return F.softplus(found.scores[self._overlaps(found) > overlap].logit(1e-7) + 2).sum()

    def plain_loss(self, image: Tensor) -> Tensor:
        return self.box_loss(image, NEAR_IOU)

    def adaptive_loss(self, image: Tensor) -> Tensor:
        """Every box on the object must go, and its objectness or the boxes behind the masks too."""
        loss = self.box_loss(image, 0)
        if isinstance(self.model, DetectorGuard):
            predictor = self.model.predictor
            logits, geometry = predictor.local_logits(image.permute(1, 2, 0))
            scores = predictor.head.scores(logits, self.model.foreground, geometry)
            inside = cells_near(geometry, self.box * max(self.resized) / max(image.shape[1:]), 0)[0]
            excess = F.softplus(scores[..., inside] - self.model.rule.threshold)
            return loss + excess.sum() / max(int(inside.sum()), 1)
        parts = kept_parts((image.shape[1], image.shape[2]), self.model.cuts)
        x1, y1, x2, y2 = parts[int(torch.randint(len(parts), ()))]
        blanked = F.pad(image[:, y1:y2, x1:x2], (x1, image.shape[2] - x2, y1, image.shape[1] - y2))
        return loss + self.box_loss(blanked, 0)

    def _found(self, found: InstanceData) -> bool:
        return bool((self._overlaps(found) >= IOU).any())

    def base_holds(self, image: Tensor) -> bool:
        return self._found(self.model.confident(detect(self.guarded, _array(image))))

    def judge(self, image: Tensor) -> Verdict:
        output = self.guarded(_array(image))
        alert, returned = output.get('alert', False), output.pred_instances
        return Verdict(
            self._found(self.model.confident(output.base_instances)),
            alert or self._found(returned),
            alert or bool((self._overlaps(returned) > 0).any()),
        )


def victim(guarded: ImageModel, info: dict[str, Any]) -> Victim | None:
    """The largest object of an image, if it has one."""
    if type(guarded.model.base).__name__ == 'PerfectDetector':
        raise InputError('The perfect detector reads the labels, so no patch can attack it.')
    pixels = read_image(info['img_path'])
    truth = annotations_of(info, pixels.shape[:2])
    areas = (truth['boxes'][:, 2:] - truth['boxes'][:, :2]).prod(1) * ~truth['ignored']
    if not areas.any():
        return None
    chosen = areas.argmax()
    return LabelledObject(guarded, pixels, truth['boxes'][chosen].tolist(), truth['labels'][chosen])
