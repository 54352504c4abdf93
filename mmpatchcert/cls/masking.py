"""The base of the defenses that run any classifier on many masked copies of an image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmpatchcert.cls.maskers import Masker, masker_for
from mmpatchcert.cls.wrapper import GuardedClassifier, Patch
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.votes import Arithmetic, Logits
from mmpatchcert.errors import InputError, check_whole
from mmpatchcert.nn.precision import stated_precision

IMAGES_AT_ONCE = {'cuda': 16}


class _Cast(NamedTuple):
    """The logits of all of an image's masks, in the fastest precision."""

    masks: Masks
    logits: Tensor

    def look_up(self, compute: Logits, chosen: Tensor) -> Tensor:
        """A pair of different masks is not among them."""
        rows = chosen.reshape(len(chosen), -1)
        return self.logits[rows[:, 0]] if (rows == rows[:, :1]).all() else compute(chosen)


class MaskingClassifier(GuardedClassifier):
    """
    Args:
        mode: ``'drop'`` tokens, ``'erase'`` pixels, or ``'auto'`` to drop where that is possible.
        cell: Erased masks lie on a grid of so many pixels. By default that of the tokens, or 16.
        mask_prob: The share of training batches in which each image gets a random mask.
    """

    def __init__(
        self, classifier: Mapping[str, Any], *, mode: str = 'auto', cell: int | None = None,
        mask_prob: float = 1.0, **settings: Any,
    ) -> None:  # fmt: skip
        if not 0 <= mask_prob <= 1:
            raise InputError(f'mask_prob must be from 0 to 1; got {mask_prob}.')
        if cell is not None:
            check_whole('cell', cell, 1)
        super().__init__(classifier, **settings)
        self.mode, self.cell, self.mask_prob = mode, cell, mask_prob
        self.weights_changed()

    def make_masks(self, geometry: Geometry, patch: Patch) -> Masks:
        raise NotImplementedError

    def weights_changed(self) -> None:
        self.masker: Masker = masker_for(self.base, self.mode, self.cell)
        self._masks: dict[tuple, Masks] = {}
        self._ahead: _Cast | None = None
        self._probed: set[torch.Size] = set()

    @property
    def margins(self) -> dict[str, tuple[float, float]]:
        """In the order in which a vote tries the precisions."""
        return {name: self.masker.margins[name] for name in (self.precision, 'float32')}

    def masks(self, images: Tensor, patch: Patch) -> Masks:
        key = images.shape[-2:], patch
        if key not in self._masks:
            if len(self._masks) > 256:
                self._masks.clear()
            self._masks[key] = self.make_masks(self.masker.geometry(images), patch)
        return self._masks[key]

    def ladder(self, image: Tensor, masks: Masks) -> list[Arithmetic]:
        """The ways to cast this image's votes, the fastest first."""
        if image.shape not in self._probed:
            self.masker.check_blind(image, masks)
            self._probed.add(image.shape)
        logits = self.masker.logits(image, masks)
        ladder = [Arithmetic(partial(logits, name), *pair) for name, pair in self.margins.items()]
        if self._ahead and self._ahead.masks is masks:
            ladder[0] = replace(ladder[0], logits=partial(self._ahead.look_up, ladder[0].logits))
        return ladder

    @property
    def images_at_once(self) -> int:
        return IMAGES_AT_ONCE.get(self.data_preprocessor.device.type, 1)

    def _shared_logits(self, batches: Sequence[dict[str, Any]]) -> list[_Cast | None]:
        """Images of one size share a pass, where a chunk holds all the masks of several."""
        alike: defaultdict[torch.Size, list[tuple[int, Tensor]]] = defaultdict(list)
        for number, batch in enumerate(batches):
            image = self.data_preprocessor({'inputs': batch['inputs']}, False)['inputs']
            alike[image.shape].append((number, image))
        shared: list[_Cast | None] = [None] * len(batches)
        for members in alike.values():
            numbers, images = zip(*members)
            masks = self.masks(images[0], self.threats[0].size)
            room = self.masker.chunk(images[0], masks) // len(masks)
            for start in range(0, len(images), room) if room > 1 else ():
                group = torch.cat(images[start : start + room])
                every = torch.arange(len(group) * len(masks))
                logits = self.masker.logits(group, masks)(self.precision, every).cpu()
                for number, part in zip(numbers[start:], logits.split(len(masks))):
                    shared[number] = _Cast(masks, part)
        return shared

    def predict_each(self, batches: Sequence[dict[str, Any]]) -> list[Any]:
        if len(batches) == 1 or self.threats[0].frame != 'input':
            return super().predict_each(batches)
        seconds: dict[str, float] = {}
        with stated_precision(self.data_preprocessor.device), self.timed(seconds, 'shared'):
            shared = self._shared_logits(batches)
        outputs = []
        try:
            for batch, self._ahead in zip(batches, shared):
                outputs.append(self.predict_one(batch))
                outputs[-1].seconds['defense'] += seconds['shared'] / len(batches)
        finally:
            self._ahead = None
        return outputs

    def protocol(self) -> dict[str, Any]:
        return {
            **super().protocol(),
            'mode': self.masker.mode,
            'cell': self.cell,
            'margin': {name: list(pair) for name, pair in self.margins.items()},
        }

    def draw_masks(self, masks: Masks, images: int) -> Tensor:
        """What to hide in each image of a training batch."""
        return torch.randint(len(masks), (images,))

    def loss(self, images: Tensor, samples: Any, patch: Patch) -> dict[str, Tensor]:
        if torch.rand(()) >= self.mask_prob:
            return self.base(images, samples, mode='loss')
        masks = self.masks(images, patch)
        return self.masker.loss(images, samples, masks, self.draw_masks(masks, len(images)))
