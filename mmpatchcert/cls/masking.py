"""The base of the defenses that run any classifier on many masked copies of an image."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmpatchcert.cls.maskers import Masker, masker_for
from mmpatchcert.cls.wrapper import GuardedClassifier, Patch
from mmpatchcert.core.footprints import Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.core.votes import Arithmetic
from mmpatchcert.errors import InputError, check_whole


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
        return [Arithmetic(partial(logits, name), *pair) for name, pair in self.margins.items()]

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
