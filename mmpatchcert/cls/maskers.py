"""The two ways to keep masked pixels from a classifier: drop their tokens, or erase them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from mmpatchcert.cls.architectures import vit_parts
from mmpatchcert.core.footprints import Axis, Geometry
from mmpatchcert.core.masks import Masks
from mmpatchcert.errors import InputError
from mmpatchcert.nn.masked_vit import MaskedViT, ViTParts
from mmpatchcert.nn.precision import computing_in

ERASED_CELL = 16  # the side of the grid on which a classifier without tokens is masked
CHUNK_PIXELS = {'cpu': 8 * 224**2, 'cuda': 576 * 224**2}  # on a CPU, what stays in its cache
LOWEST_LOGIT = -100.0
# For each precision, the ``margin`` and ``relative`` of its ``Arithmetic``. A ViT keeps its residual
# stream in float32 here, so it rounds less than a network that is run as it is.
VIT_MARGINS = {'bfloat16': (0.75, 0.05), 'float32': (1e-3, 1e-4)}
OTHER_MARGINS = {'bfloat16': (2.0, 0.1), 'float32': (1e-3, 1e-4)}

# From a precision and mask numbers to logits. With several images, the numbers count on through each.
MaskedLogits = Callable[[str, Tensor], Tensor]


def _owners(chosen: Tensor, masks: Masks) -> Tensor:
    """The image of each mask, or of each row of masks."""
    return chosen.reshape(len(chosen), -1)[:, 0] // len(masks)


class Masker(ABC):
    mode: str

    def __init__(self, classifier: Any, vit: ViTParts | None) -> None:
        self.classifier = classifier
        self.margins = VIT_MARGINS if vit else OTHER_MARGINS

    @abstractmethod
    def geometry(self, images: Tensor) -> Geometry:
        """The grid on which inputs ``[N, 3, height, width]`` of this size are masked."""

    @abstractmethod
    def logits(self, images: Tensor, masks: Masks) -> MaskedLogits:
        """For inputs ``[N, 3, height, width]``."""

    @abstractmethod
    def loss(self, images: Tensor, samples: Any, masks: Masks, chosen: Tensor) -> dict[str, Tensor]:
        """The classifier's training loss, with one chosen mask on each image."""

    def chunk(self, image: Tensor, masks: Masks) -> int:
        """How many masks to evaluate at once."""
        in_sight = masks.inverted and self.mode == 'drop'
        pixels = int((~masks.pixels(torch.tensor([0]))).sum()) if in_sight else image[0, 0].numel()
        return max(CHUNK_PIXELS.get(image.device.type, CHUNK_PIXELS['cpu']) // pixels, 1)

    def check_blind(self, like: Tensor, masks: Masks) -> None:
        """Refuse a classifier that sees NaN under a mask, be it through the other masks of a batch."""
        ends = torch.tensor([len(masks) // 2, 0, len(masks) - 1])
        for pair in (ends[:2], ends[1:].flip(0)):
            probe = torch.zeros_like(like).masked_fill(
                masks.pixels(pair[:1]).to(like.device), torch.nan
            )
            if not self.logits(probe, masks)('float32', pair)[0].isfinite().all():
                raise InputError(
                    f'{type(self.classifier).__name__} gives NaN when only masked pixels are NaN, so no '
                    'certificate would hold. Usual causes are BatchNorm without running statistics, '
                    'and weights that are not finite.'
                )


class Dropper(Masker):
    mode = 'drop'

    def __init__(self, classifier: Any, vit: ViTParts) -> None:
        super().__init__(classifier, vit)
        self.vit, self.fast = vit, MaskedViT(vit)

    def geometry(self, images: Tensor) -> Geometry:
        return self.vit.geometry(images)

    def logits(self, images: Tensor, masks: Masks) -> MaskedLogits:
        of_masks = cache(partial(self.fast.of_masks, self.vit.embed(images)))
        return lambda precision, chosen: of_masks(precision)(
            masks.cells(chosen % len(masks)), _owners(chosen, masks)
        )

    def loss(self, images: Tensor, samples: Any, masks: Masks, chosen: Tensor) -> dict[str, Tensor]:
        visible = self.vit.visible(masks.cells(chosen)).to(images.device)
        tokens = self.vit.embed(images)[visible].unflatten(0, (len(images), -1))
        owner = getattr(self.classifier, 'head', self.classifier)
        return owner._get_loss(self.vit.head(self.vit.run_blocks(tokens)), samples)


class Eraser(Masker):
    """Masked pixels become 0 after normalisation. They are filled, as a product would keep a NaN."""

    mode = 'erase'

    def __init__(self, classifier: Any, vit: ViTParts | None, cell: tuple[int, ...]) -> None:
        super().__init__(classifier, vit)
        self.fast = MaskedViT(vit) if vit else None
        self.cell, self.layout = cell, torch.channels_last

    def geometry(self, images: Tensor) -> Geometry:
        sides = zip(images.shape[-2:], self.cell)
        return Geometry(*(Axis.sliding(side, -(-side // cell), cell, cell) for side, cell in sides))

    def _predict(self, batch: Tensor) -> list:
        try:
            return self.classifier(
                batch.contiguous(memory_format=self.layout), None, mode='predict'
            )
        except RuntimeError:  # channels last is faster, but VGG and AlexNet cannot flatten it
            self.layout = torch.contiguous_format
            return self.classifier(batch.contiguous(), None, mode='predict')

    @staticmethod
    def _erased(images: Tensor, masks: Masks, chosen: Tensor) -> Tensor:
        return torch.where(masks.pixels(chosen)[:, None].to(images.device), 0.0, images)

    def logits(self, images: Tensor, masks: Masks) -> MaskedLogits:
        def of_masks(precision: str, chosen: Tensor) -> Tensor:
            erased = self._erased(images[_owners(chosen, masks)], masks, chosen % len(masks))
            if self.fast:
                return self.fast.of_images(erased, precision)
            with computing_in(precision, images.device):
                samples = self._predict(erased)
            scores = torch.stack([sample.pred_score for sample in samples])
            return scores.float().log().clamp(min=LOWEST_LOGIT)

        return of_masks

    def loss(self, images: Tensor, samples: Any, masks: Masks, chosen: Tensor) -> dict[str, Tensor]:
        return self.classifier(self._erased(images, masks, chosen), samples, mode='loss')


def masker_for(classifier: Any, mode: str, cell: int | None = None) -> Masker:
    if mode not in ('auto', 'drop', 'erase'):
        raise InputError(f"mode is 'auto', 'drop' or 'erase'; got {mode!r}.")
    vit = vit_parts(classifier)
    if vit and mode != 'erase':
        if cell:
            raise InputError("cell sets the grid of erased masks, so it needs mode='erase'.")
        return Dropper(classifier, vit)
    if mode == 'drop':
        inner = getattr(classifier, 'backbone', getattr(classifier, 'model', classifier))
        raise InputError(
            f"mode='drop' is not supported for this {type(inner).__name__}. It needs a plain ViT, DeiT "
            "or DeiT3 that pools its last layer. mode='erase' is sound for every classifier."
        )
    usual = vit.stem.stride if vit else (ERASED_CELL, ERASED_CELL)
    return Eraser(classifier, vit, (cell, cell) if cell else usual)
