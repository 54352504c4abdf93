"""A defended classifier's image, under a misclassification attack."""

from __future__ import annotations

from typing import Any

import torch
from mmpretrain.structures import DataSample
from torch import Tensor

from mmpatchcert.attacks.audit import Verdict, Victim
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.errors import InputError, PatchTooLarge

MASKS_PER_STEP = 4


class LabelledImage(Victim):
    """The patch goes on the classifier's input, in the size that the certificate covers there."""

    def __init__(self, guarded: ImageModel, info: dict[str, Any]) -> None:
        self.model: Any = guarded.model
        self.label = int(info['gt_label'])
        packed = guarded.pack(info['img'] if 'img' in info else info['img_path'])
        self.image, self.sample = packed['inputs'][0], packed['data_samples'][0]
        if self.image.min() < 0:
            raise InputError(
                'The attack needs inputs of 0 to 255. Move the Normalize of the test pipeline to the '
                "config's data_preprocessor."
            )
        self.size, self.count = self.model.input_patch(self.model.threats[0], self.sample), 1
        clean = self._predict(self.image)
        self.certified = int(clean.pred_label) == self.label and clean.evidence[0](self.label)
        self.target = {'label': self.label}

    def _predict(self, image: Tensor) -> Any:
        return self.model.test_step({'inputs': [image], 'data_samples': [self.sample]})[0]

    def _normalised(self, image: Tensor) -> Tensor:
        return self.model.data_preprocessor({'inputs': [image]})['inputs']

    def _scores(self, image: Tensor) -> Tensor:
        return self.model.base(self._normalised(image), None, mode='predict')[0].pred_score

    def _rival(self, scores: Tensor) -> int:
        return next(int(label) for label in scores.topk(2).indices if label != self.label)

    def plain_loss(self, image: Tensor) -> Tensor:
        logits = self.model.base(self._normalised(image), None, mode='tensor')
        logits = (torch.stack(logits).mean(0) if isinstance(logits, tuple) else logits)[0]
        return logits[self.label] - logits[torch.arange(len(logits)) != self.label].logsumexp(0)

    def adaptive_loss(self, image: Tensor) -> Tensor:
        """The defense's own training loss, towards the likeliest other label."""
        with torch.no_grad():
            sample = DataSample().set_gt_label(self._rival(self._scores(image)))
        inputs = self._normalised(image).expand(MASKS_PER_STEP, -1, -1, -1)
        try:
            losses = self.model.loss(inputs, [sample.to(inputs.device)] * MASKS_PER_STEP, self.size)
        except PatchTooLarge:  # for this small image, which is therefore not defended
            return self.plain_loss(image)
        return torch.stack([value for name, value in losses.items() if 'loss' in name]).sum()

    @torch.no_grad()
    def base_holds(self, image: Tensor) -> bool:
        return int(self._scores(image).argmax()) == self.label

    def judge(self, image: Tensor) -> Verdict:
        output = self._predict(image)
        held = int(output.pred_label) == self.label or output.get('verified') is False
        return Verdict(int(output.base_score.argmax()) == self.label, held, held)


def victim(guarded: ImageModel, info: dict[str, Any]) -> Victim | None:
    return LabelledImage(guarded, info)
