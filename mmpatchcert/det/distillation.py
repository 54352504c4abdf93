"""Teaching a BagNet what the tiled ViT sees, so that it learns from few images and no other weights."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmpatchcert.det.examples import Example, load
from mmpatchcert.det.objectness import ObjectnessPredictor
from mmpatchcert.nn.bagnet import STRIDE
from mmpatchcert.nn.feature_cache import cached_features
from mmpatchcert.nn.precision import computing_in, resolve_precision

CROP_TOKENS = 12  # as many pixels as 21 of a BagNet's cells
# The teacher is matched by means over blocks of so many tokens. The larger is about one sliding
# window, so that weak evidence in single cells learns to add up.
BLOCKS = (1, 4)
FEATURE_WEIGHT = 4.0


class Crops(torch.utils.data.Dataset):
    """Random crops with the teacher's features of them, mirrored half of the time.

    Args:
        receptive_field: The student's. A crop has the rim that centres its cells on the teacher's.
        folder: Where the teacher's features are cached.
    """

    def __init__(
        self, examples: Sequence[Example], teacher: ObjectnessPredictor, receptive_field: int,
        folder: Path,
    ) -> None:  # fmt: skip
        self.examples, self.folder = examples, folder
        self.backbone: Any = teacher.backbone
        self.input_size, self.rim = teacher.input_size, receptive_field - STRIDE
        self.metainfo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels = load(self.examples[index], self.input_size)[0]
        view, token = index % len(self.backbone.tilings), self.backbone.token
        features = cached_features(self.backbone, pixels, view, self.folder).permute(2, 0, 1)
        y, x = (int(torch.randint(max(n - CROP_TOKENS, 0) + 1, ())) for n in features.shape[1:])

        def cut(grid: Tensor, top: int, left: int, side: int) -> Tensor:
            right, bottom = left + side - grid.shape[2], top + side - grid.shape[1]
            return F.pad(grid, (-left, right, -top, bottom))

        lead, side = self.rim // 2, CROP_TOKENS * token + self.rim
        pixels = cut(pixels, y * token - lead, x * token - lead, side)
        features = cut(features, y, x, CROP_TOKENS)
        if torch.rand(()) < 0.5:
            pixels, features = pixels.flip(-1), features.flip(-1)
        return {'inputs': pixels, 'data_samples': features}


class Distiller(BaseModel):
    """The student learns the teacher's class probabilities and, through a layer that is then thrown
    away, its features, which say far more about each crop than one class does."""

    def __init__(self, student: ObjectnessPredictor, teacher: ObjectnessPredictor) -> None:
        super().__init__()
        self.student, self.teacher_head = student, teacher.head.requires_grad_(False)
        self.projection = nn.Linear(student.backbone.out_channels, teacher.backbone.out_channels)

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = 'loss') -> Any:
        images = torch.stack(inputs)
        wanted = torch.stack(data_samples).float()
        with computing_in(resolve_precision('auto', images.device), images.device):
            cells = self.student.backbone(images)[:, 0].permute(0, 3, 1, 2)
            cells = F.adaptive_avg_pool2d(cells, CROP_TOKENS).permute(0, 2, 3, 1)
            logits, features, taught = (
                values.float().permute(0, 3, 1, 2)
                for values in (
                    self.student.head(cells),
                    self.projection(cells),
                    self.teacher_head(wanted.permute(0, 2, 3, 1)),
                )
            )
        classes, likeness = [], []
        for side in BLOCKS:
            ours, theirs, guess, truth = (
                F.avg_pool2d(grid, side, 1) for grid in (logits, taught, features, wanted)
            )
            classes.append(F.cross_entropy(ours, theirs.softmax(1)))
            likeness.append(F.cosine_similarity(guess, truth).mean())
        return {
            'loss_classes': torch.stack(classes).mean(),
            'loss_features': FEATURE_WEIGHT * (1 - torch.stack(likeness).mean()),
        }
