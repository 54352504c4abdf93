"""Training a backbone and its head together, on MMEngine's runner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmpatchcert.det.distillation import Crops, Distiller
from mmpatchcert.det.examples import DOUBTFUL, Example, load
from mmpatchcert.det.objectness import ObjectnessPredictor, describe
from mmpatchcert.det.recipe import HEAD_RECIPE, Recipe
from mmpatchcert.det.train_head import train_head
from mmpatchcert.engine.checkpoints import read_checkpoint
from mmpatchcert.engine.wrapper import load_whole
from mmpatchcert.errors import InputError
from mmpatchcert.nn.bagnet import BagNet, split_published


class _Squares(torch.utils.data.Dataset):
    """Each image padded to a square, and mirrored half of the time."""

    def __init__(self, examples: Sequence[Example], side: int) -> None:
        self.examples, self.side = examples, side
        self.metainfo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels, boxes, labels = load(self.examples[index], self.side)
        height, width = pixels.shape[1:]
        if torch.rand(()) < 0.5:
            pixels = pixels.flip(-1)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        sure = labels != DOUBTFUL
        return {
            'inputs': F.pad(pixels, (0, self.side - width, 0, self.side - height)),
            'data_samples': {'boxes': boxes[sure], 'labels': labels[sure]},
        }


def _distilling(
    student: ObjectnessPredictor, examples: Sequence[Example], folder: Path
) -> tuple[BaseModel, Crops]:
    """The teacher is a tiled ViT whose head is first trained on the same examples."""
    if not isinstance(student.backbone, BagNet):
        raise InputError(
            f'Only a BagNet can be distilled, not a {type(student.backbone).__name__}.'
        )
    teacher = ObjectnessPredictor(describe({}), student.classes).to(student.device)
    train_head(teacher, examples, HEAD_RECIPE, folder)
    crops = Crops(examples, teacher, student.backbone.receptive_field, folder)
    return Distiller(student, teacher), crops


def train_backbone(
    predictor: ObjectnessPredictor, examples: Sequence[Example], recipe: Recipe, work_dir: Path,
    resume: bool,
) -> None:  # fmt: skip
    """With the paper's loss, or by distillation."""
    if recipe.pretrained:
        weights, _ = split_published(read_checkpoint(recipe.pretrained))
        load_whole(predictor.backbone, weights, 'BagNet')
    epoch = math.ceil(len(examples) / recipe.batch_size)
    steps = recipe.steps or math.ceil(recipe.epochs * epoch)
    model, dataset = (
        _distilling(predictor, examples, work_dir / 'features')
        if recipe.distil
        else (predictor, _Squares(examples, predictor.input_size))
    )
    warm_up = {'type': 'LinearLR', 'start_factor': 0.1, 'by_epoch': False, 'end': steps // 50 + 2}
    Runner(
        model=model,
        work_dir=str(work_dir),
        train_dataloader={
            'dataset': dataset,
            'sampler': {'type': 'InfiniteSampler'},
            'batch_size': recipe.batch_size,
            'num_workers': 4 if torch.cuda.is_available() else 0,
        },
        train_cfg={'by_epoch': False, 'max_iters': steps},
        optim_wrapper={'optimizer': {'type': 'AdamW', 'lr': recipe.lr}},
        param_scheduler=[warm_up, {'type': 'CosineAnnealingLR', 'by_epoch': False, 'T_max': steps}],
        default_hooks={
            'checkpoint': {
                'type': 'CheckpointHook', 'by_epoch': False, 'interval': max(epoch, 200),
                'max_keep_ckpts': 1,
            },
            'logger': {'type': 'LoggerHook', 'interval': min(steps, 20), 'log_metric_by_epoch': False},
        },
        log_processor={'by_epoch': False},
        randomness={'seed': 0},
        resume=resume,
    ).train()  # fmt: skip
