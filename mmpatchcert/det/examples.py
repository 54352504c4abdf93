"""Images to train or calibrate on. Each is a data set's entry: ``img_path``, and maybe ``instances``."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmpatchcert.det.transforms import annotations_of
from mmpatchcert.det.wrapper import finite
from mmpatchcert.engine.console import progress
from mmpatchcert.engine.images import list_files, read_image
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.errors import InputError
from mmpatchcert.nn.frame import to_input

Example = dict[str, Any]
SURE_SCORE = 0.5  # a model's box below this teaches neither "object" nor "background"
DOUBTFUL = -1  # the label of such a box


def from_folder(folder: str) -> list[Example]:
    paths = list_files(Path(folder))
    if not paths:
        raise InputError(f'There are no images in {folder}.')
    return [{'img_path': str(path)} for path in paths]


def shuffled(examples: Sequence[Example]) -> list[Example]:
    return random.Random(0).sample(examples, len(examples))


@torch.no_grad()
def detect(detector: ImageModel, image: str | np.ndarray) -> InstanceData:
    """The finite boxes of a defended detector's base model, without running the defense."""
    detector.model.load_base()
    batch = detector.pack(image)
    batch['data_samples'][0].pop('source')
    found = detector.model.base.test_step(batch)[0].pred_instances
    return found[finite(found)]


def label_with(detector: ImageModel, examples: Sequence[Example]) -> list[Example]:
    """Model-labelled copies of the examples."""
    model: Any = detector.model
    labelled = []
    for example in progress(examples, len(examples), 'Labelling'):
        found = model.confident(detect(detector, example['img_path']))
        labels = torch.where(
            found.scores >= max(SURE_SCORE, model.score_thr), found.labels, DOUBTFUL
        )
        boxes = zip(found.bboxes.tolist(), labels.tolist())
        labelled.append({**example, 'instances': [{'bbox': b, 'bbox_label': k} for b, k in boxes]})
    return labelled


def load(example: Example, input_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The predictor's input, its boxes in input pixels, and their labels."""
    image = read_image(example['img_path'])
    truth = annotations_of(example, image.shape[:2])
    pixels = to_input(image, input_size)
    scale = torch.tensor([pixels.shape[2] / image.shape[1], pixels.shape[1] / image.shape[0]] * 2)
    return pixels, torch.tensor(truth['boxes']) * scale, torch.tensor(truth['labels'])
