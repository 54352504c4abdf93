"""The base of every defended classifier."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from mmpretrain.models import MultiLabelClsHead, MultiTaskHead
from torch import Tensor

from mmpatchcert.core.threat import PatchSize, Resampling, ThreatModel
from mmpatchcert.engine.checkpoints import read_weights
from mmpatchcert.engine.wrapper import GuardedModel, build_base, load_whole
from mmpatchcert.errors import InputError, PatchTooLarge
from mmpatchcert.nn.precision import resolve_precision, stated_precision
from mmpatchcert.nn.views import ViewBackbone
from mmpatchcert.shims.inferencer import keep_fields

Patch = tuple[int, int]

keep_fields('verified', 'dissenting_mask')


@dataclass(frozen=True)
class Decision:
    """What a defense makes of one image, for one size of patch.

    Attributes:
        certify: Whether the guarantee holds for a label. It may take long, so it runs on demand.
        scores: Of each class, if the defense predicts for itself. Their first maximum is its label.
        fields: For the prediction to carry, such as ``verified``.
        facts: For the record alone.
    """

    certify: Callable[[int], bool]
    scores: Tensor | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)


class GuardedClassifier(GuardedModel):
    """Each prediction gains ``base_score`` (the undefended one) and, for each size of patch, one of
    ``verdicts`` and one of ``evidence``, which is a ``Decision.certify``.

    Args:
        patches: Several sizes, in place of ``patch``. The prediction is that for the first.
        resize: The ``radius`` and ``antialias`` of the pipeline's resize, for ``frame='source'``.
        finetune_from: Training starts from this checkpoint, whose last layer may have other classes.
    """

    base_name = 'classifier'
    certifies_predictions = False  # whether ``predict`` says if each label is certified

    def __init__(
        self,
        classifier: Mapping[str, Any],
        *,
        patch: PatchSize = 32,
        patches: Sequence[PatchSize] | None = None,
        patch_count: int = 1,
        frame: str = 'input',
        resize: Mapping[str, Any] | None = None,
        checkpoint: str | None = None,
        precision: str = 'auto',
        finetune_from: str | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        threats = [ThreatModel.of(size, frame, patch_count) for size in patches or [patch]]
        threats[0].require_single(type(self).__name__)
        resolve_precision(precision, torch.device('cpu'))
        base = build_base('mmpretrain', classifier, data_preprocessor)
        if isinstance(getattr(base, 'head', base), (MultiLabelClsHead, MultiTaskHead, type(None))):
            raise InputError(
                f'{type(self).__name__} needs a classifier whose head gives one label for an image.'
            )
        super().__init__(base, checkpoint, unknown)
        for module in base.modules():
            if isinstance(module, ViewBackbone) and module.precision:
                module.precision = precision
        self.threats, self.resize = threats, resize
        self._precision, self.finetune_from = precision, finetune_from

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        """For an input ``[1, 3, height, width]`` and its undefended prediction."""
        raise NotImplementedError

    def loss(self, images: Tensor, samples: Any, patch: Patch) -> dict[str, Tensor]:
        raise NotImplementedError

    @property
    def precision(self) -> str:
        return resolve_precision(self._precision, self.data_preprocessor.device)

    @property
    def num_classes(self) -> int | None:
        owner = getattr(self.base, 'head', None) or getattr(self.base, 'model', self.base)
        return getattr(owner, 'num_classes', None)

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A timm classifier has the prefix ``model.`` only in the checkpoint of a defended model."""
        bare = {name.removeprefix('model.'): value for name, value in weights.items()}
        return bare if bare.keys() == self.base.state_dict().keys() else weights

    def input_patch(self, threat: ThreatModel, sample: Any) -> Patch:
        if threat.frame == 'input':
            return threat.size
        if self.resize is None or sample is None or 'ori_shape' not in sample:
            raise InputError(
                "frame='source' needs images from files, and the test pipeline that guard() made."
            )
        scales = sample.get('scale_factor', (1, 1))[::-1]
        height, width = (
            Resampling(side, round(side * scale), **self.resize).touched(pixels)
            for side, scale, pixels in zip(sample.ori_shape, scales, threat.size)
        )
        return height, width

    def _decide(self, image: Tensor, output: Any, threat: ThreatModel) -> Decision:
        try:
            return self.decide(image, output, self.input_patch(threat, output))
        except PatchTooLarge:
            if threat.frame == 'input':
                raise
            # In source pixels that is a fact about this one small image, which keeps its plain label.
            return Decision(
                lambda _: False, fields={'verified': False} if self.guarantee == 'alert' else {}
            )

    @torch.no_grad()
    def _certify(self, decision: Decision, label: int) -> bool:
        with stated_precision(self.data_preprocessor.device):
            return decision.certify(label)

    def predict_one(self, data: dict[str, Any]) -> Any:
        seconds: dict[str, float] = {}
        with stated_precision(self.data_preprocessor.device):
            with self.timed(seconds, 'base'):
                data = self.data_preprocessor(data, False)
                output = self.base(**data, mode='predict')[0]
            if output.pred_score.numel() < 2:
                raise InputError(f'{type(self).__name__} needs two classes or more.')
            with self.timed(seconds, 'defense'):
                decisions = [
                    self._decide(data['inputs'], output, threat) for threat in self.threats
                ]
        verdicts = [
            {
                'patch': list(threat.size),
                'prediction': int(
                    output.pred_label if made.scores is None else made.scores.argmax()
                ),
                **made.facts,
                **made.fields,
            }
            for threat, made in zip(self.threats, decisions)
        ]
        output.base_score, scores = output.pred_score, decisions[0].scores
        if scores is not None:
            output.set_pred_score(
                (scores / scores.sum()).nan_to_num(0).to(output.base_score.device)
            )
            output.set_pred_label(verdicts[0]['prediction'])
        output.pop('local_logits', None)
        output.set_data(decisions[0].fields)
        output.evidence = [partial(self._certify, made) for made in decisions]
        output.set_metainfo({'verdicts': verdicts, 'seconds': seconds})
        return output

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            **self.threats[0].protocol(),
            'patches': [list(threat.size) for threat in self.threats],
            'precision': self.precision,
        }

    def init_weights(self) -> None:
        """The runner calls this before training, and never before testing."""
        if self.finetune_from:
            fresh, weights = self.base.state_dict(), self.convert(read_weights(self.finetune_from))
            for name in weights.keys() & fresh.keys():
                other_classes = fresh[name].shape != weights[name].shape
                if other_classes and fresh[name].shape[:1] == (self.num_classes,):
                    weights[name] = torch.zeros_like(fresh[name])
            load_whole(self.base, weights, self.base_name)
        elif self.checkpoint:
            self.load_base()
        else:
            super().init_weights()

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        if mode != 'loss':
            return super().forward(inputs, data_samples, mode)
        self.base_loaded = True  # by training
        # Augmentation rescales at random, so in training a size always counts input pixels.
        threat = self.threats[int(torch.randint(len(self.threats), ()))]
        return self.loss(inputs, data_samples, threat.size)
