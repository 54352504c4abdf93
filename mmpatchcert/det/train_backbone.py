"""Training a backbone and its head together, with the paper's loss, on MMEngine's runner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.runner import Runner

from mmpatchcert.det.examples import DOUBTFUL, Example, load
from mmpatchcert.det.objectness import ObjectnessPredictor
from mmpatchcert.det.recipe import Recipe
from mmpatchcert.engine.checkpoints import read_checkpoint
from mmpatchcert.engine.wrapper import load_whole
from mmpatchcert.nn.bagnet import split_published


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


def train_backbone(
    predictor: ObjectnessPredictor, examples: Sequence[Example], recipe: Recipe, work_dir: Path,
    resume: bool,
) -> None:  # fmt: skip
    if recipe.pretrained:
        weights, _ = split_published(read_checkpoint(recipe.pretrained))
        load_whole(predictor.backbone, weights, 'BagNet')
    epoch = math.ceil(len(examples) / recipe.batch_size)
    steps = recipe.steps or math.ceil(recipe.epochs * epoch)
    Runner(
        model=predictor,
        work_dir=str(work_dir),
        train_dataloader={
            'dataset': _Squares(examples, predictor.input_size),
            'sampler': {'type': 'InfiniteSampler'},
            'batch_size': recipe.batch_size,
            'num_workers': 4 if torch.cuda.is_available() else 0,
        },
        train_cfg={'by_epoch': False, 'max_iters': steps},
        optim_wrapper={'optimizer': {'type': 'AdamW', 'lr': recipe.lr}},
        param_scheduler={'type': 'CosineAnnealingLR', 'by_epoch': False, 'T_max': steps},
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
