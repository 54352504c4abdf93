"""PatchCensor around any single-label classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmpretrain.models import MultiLabelClsHead, MultiTaskHead
from torch import Tensor

from mmpatchcert.cls.maskers import Masker, masker_for
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.patchcensor import Arithmetic, tally
from mmpatchcert.core.threat import PatchSize, Resampling, ThreatModel
from mmpatchcert.engine.checkpoints import read_weights
from mmpatchcert.engine.wrapper import GuardedModel, build_base, load_whole
from mmpatchcert.errors import InputError
from mmpatchcert.nn.precision import resolve_precision, stated_precision
from mmpatchcert.registry import MODELS
from mmpatchcert.shims.inferencer import keep_fields

# For each mode and precision, the ``margin`` and ``relative`` of its ``Arithmetic``.
MARGINS = {
    'drop': {'bfloat16': (0.75, 0.05), 'float32': (1e-3, 1e-4)},
    'erase': {'bfloat16': (2.0, 0.1), 'float32': (1e-3, 1e-4)},
}

keep_fields('verified', 'dissenting_mask')


@MODELS.register_module()
class PatchCensor(GuardedModel):
    """The prediction is the classifier's own. It gains ``verified`` and ``dissenting_mask``, which is
    the box ``(x1, y1, x2, y2)`` in input pixels of a mask that voted otherwise, or ``None``.

    Args:
        patches: Several sizes to verify, in place of ``patch``. ``verified`` is for the first.
        resize: The ``radius`` and ``antialias`` of the pipeline's resize, for ``frame='source'``.
        mode: ``'drop'`` tokens, ``'erase'`` pixels, or ``'auto'`` to drop where that is possible.
        masks_per_axis: Use at most so many masks along each axis, which makes them larger.
        every_mask: Cast all ``votes``, even after one has disagreed.
        finetune_from: Training starts from this checkpoint, whose last layer may have other classes.
        mask_prob: The share of training batches in which each image gets a random mask.
    """

    defense, guarantee, base_name = 'patchcensor', 'alert', 'classifier'

    def __init__(
        self,
        classifier: Mapping[str, Any],
        *,
        patch: PatchSize = 32,
        patches: Sequence[PatchSize] | None = None,
        frame: str = 'input',
        resize: Mapping[str, Any] | None = None,
        checkpoint: str | None = None,
        mode: str = 'auto',
        masks_per_axis: int | None = None,
        every_mask: bool = False,
        precision: str = 'auto',
        finetune_from: str | None = None,
        mask_prob: float = 1.0,
        data_preprocessor: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        threats = [ThreatModel.of(size, frame) for size in patches or [patch]]
        if masks_per_axis is not None and not (
            isinstance(masks_per_axis, int) and masks_per_axis > 1
        ):
            raise InputError(
                f'masks_per_axis is a whole number, 2 or more; got {masks_per_axis!r}.'
            )
        if not 0 <= mask_prob <= 1:
            raise InputError(f'mask_prob must be from 0 to 1; got {mask_prob}.')
        resolve_precision(precision, torch.device('cpu'))
        base = build_base('mmpretrain', classifier, data_preprocessor)
        if isinstance(getattr(base, 'head', base), (MultiLabelClsHead, MultiTaskHead, type(None))):
            raise InputError(
                'PatchCensor needs a classifier whose head gives one label for an image.'
            )
        super().__init__(base, checkpoint, unknown)
        self.threats, self.resize, self.mode = threats, resize, mode
        self.masks_per_axis, self.every_mask, self._precision = (
            masks_per_axis,
            every_mask,
            precision,
        )
        self.finetune_from, self.mask_prob = finetune_from, mask_prob
        self.weights_changed()

    def weights_changed(self) -> None:
        self.masker: Masker = masker_for(self.base, self.mode)
        self._masks: dict[tuple, Masks] = {}
        self._probed: set[torch.Size] = set()

    @property
    def precision(self) -> str:
        return resolve_precision(self._precision, self.data_preprocessor.device)

    @property
    def margins(self) -> dict[str, tuple[float, float]]:
        """In the order in which a vote tries the precisions."""
        return {name: MARGINS[self.masker.mode][name] for name in (self.precision, 'float32')}

    @property
    def num_classes(self) -> int | None:
        owner = getattr(self.base, 'head', None) or getattr(self.base, 'model', None)
        return getattr(owner, 'num_classes', None)

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A timm classifier has the prefix ``model.`` only in the checkpoint of a defended model."""
        bare = {name.removeprefix('model.'): value for name, value in weights.items()}
        return bare if bare.keys() == self.base.state_dict().keys() else weights

    def _input_patch(self, threat: ThreatModel, sample: Any) -> tuple[int, int]:
        if threat.frame == 'input':
            return threat.size
        if self.resize is None or sample is None or 'ori_shape' not in sample:
            raise InputError("frame='source' needs the test pipeline that guard() made for it.")
        scales = sample.get('scale_factor', (1, 1))[::-1]
        height, width = (
            Resampling(side, round(side * scale), **self.resize).touched(pixels)
            for side, scale, pixels in zip(sample.ori_shape, scales, threat.size)
        )
        return height, width

    def masks(self, images: Tensor, patch: tuple[int, int]) -> Masks:
        key = images.shape[-2:], patch
        if key not in self._masks:
            if len(self._masks) > 256:
                self._masks.clear()
            self._masks[key] = Masks.covering(
                self.masker.geometry(images), patch, self.masks_per_axis
            )
        return self._masks[key]

    def _verify(self, image: Tensor, output: Any, threat: ThreatModel) -> dict[str, Any]:
        masks = self.masks(image, self._input_patch(threat, output))
        verdict = {'patch': list(threat.size), 'masks': len(masks), 'dissenting_mask': None}
        if image.shape not in self._probed:
            self.masker.check_blind(image, masks)
            self._probed.add(image.shape)
        if not (image.isfinite().all() and output.pred_score.isfinite().all()):
            return {**verdict, 'verified': False}
        logits = self.masker.logits(image, masks)
        ladder = [Arithmetic(partial(logits, name), *pair) for name, pair in self.margins.items()]
        result = tally(
            int(output.pred_label), masks, ladder, self.masker.chunk(image), self.every_mask
        )
        if result.dissenter is not None:
            verdict['dissenting_mask'] = masks.box(result.dissenter)
        votes = {'votes': result.votes} if self.every_mask else {}
        return {**verdict, 'verified': result.dissenter is None, **votes}

    def predict_one(self, data: dict[str, Any]) -> Any:
        seconds: dict[str, float] = {}
        with stated_precision(self.data_preprocessor.device):
            with self.timed(seconds, 'base'):
                data = self.data_preprocessor(data, False)
                output = self.base(**data, mode='predict')[0]
            if output.pred_score.numel() < 2:
                raise InputError('PatchCensor needs a classifier with two classes or more.')
            with self.timed(seconds, 'defense'):
                verdicts = [self._verify(data['inputs'], output, threat) for threat in self.threats]
        output.set_data({key: verdicts[0][key] for key in verdicts[0].keys() - {'patch', 'masks'}})
        output.set_metainfo({'verdicts': verdicts, 'seconds': seconds})
        return output

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            'patch': list(self.threats[0].size),
            'patches': [list(threat.size) for threat in self.threats],
            'frame': self.threats[0].frame,
            'mode': self.masker.mode,
            'masks_per_axis': self.masks_per_axis,
            'precision': self.precision,
            'margin': {name: list(pair) for name, pair in self.margins.items()},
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
        if torch.rand(()) >= self.mask_prob:
            return self.base(inputs, data_samples, mode='loss')
        threat = self.threats[int(torch.randint(len(self.threats), ()))]
        masks = self.masks(inputs, threat.size)
        return self.masker.loss(
            inputs, data_samples, masks, torch.randint(len(masks), (len(inputs),))
        )
