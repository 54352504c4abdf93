"""The paper's perfect clean detector."""

from __future__ import annotations

from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.structures import InstanceData

from mmpatchcert.errors import InputError
from mmpatchcert.registry import MODELS


@MODELS.register_module()
class PerfectDetector(BaseModel):
    """Returns the labelled boxes, difficult and crowd ones too, so that a result shows the objectness
    predictor alone. The certificate still assumes that a patch can make it return anything."""

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = 'predict') -> Any:
        for sample in data_samples:
            if 'annotations' not in sample:
                raise InputError(
                    'The perfect detector reads the labels, so it runs only on an annotated data set. '
                    'Use a real detector here.'
                )
            truth, device = sample.annotations, self.data_preprocessor.device
            sample.pred_instances = InstanceData(
                bboxes=torch.tensor(truth['boxes'], dtype=torch.float32),
                labels=torch.tensor(truth['labels']),
                scores=torch.ones(len(truth['labels'])),
            ).to(device)
        return data_samples
