"""A classifier that averages local logits, as PatchGuard and PatchGuard++ need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models import BaseClassifier
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from mmpatchcert.engine.backbones import build_backbone
from mmpatchcert.nn.tiled_vit import TiledViT
from mmpatchcert.registry import MODELS


@MODELS.register_module()
class LocalClassifier(BaseClassifier):
    """One linear layer on each cell of a backbone with footprints. A prediction has ``local_logits``."""

    def __init__(
        self,
        backbone: Mapping[str, Any],
        num_classes: int,
        data_preprocessor: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            data_preprocessor={
                'type': 'mmpretrain.ClsDataPreprocessor',
                **(data_preprocessor or {}),
            }
        )
        self.backbone, self.num_classes = build_backbone(backbone), num_classes
        self.fc = nn.Linear(self.backbone.out_channels, num_classes)

    def local_logits(self, images: Tensor) -> Tensor:
        """``[N, views, classes, H, W]``. In training, a tiled ViT gives one view at random."""
        if self.training and isinstance(self.backbone, TiledViT):
            cells = self.backbone(images, [int(torch.randint(len(self.backbone.tilings), ()))])
        else:
            cells = self.backbone(images)
        return self.fc(cells).permute(0, 1, 4, 2, 3)

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        local = self.local_logits(inputs)
        logits = local.mean((1, 3, 4))
        if mode == 'tensor':
            return logits
        if mode == 'loss':
            return {'loss': F.cross_entropy(logits, torch.cat([s.gt_label for s in data_samples]))}
        samples = data_samples or [DataSample() for _ in inputs]
        for sample, scores, cells in zip(samples, logits.softmax(1), local):
            sample.set_pred_score(scores).set_pred_label(scores.argmax()).local_logits = cells
        return samples
