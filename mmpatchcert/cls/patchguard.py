"""PatchGuard and PatchGuard++ around a ``LocalClassifier``."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.cls.local_classifier import LocalClassifier
from mmpatchcert.cls.wrapper import Decision, GuardedClassifier, Patch
from mmpatchcert.core import patchguard
from mmpatchcert.core.aggregation import quantise
from mmpatchcert.core.patchguard_plus import MaskedVotes
from mmpatchcert.core.windows import Windows
from mmpatchcert.errors import InputError
from mmpatchcert.nn.bagnet import split_published
from mmpatchcert.nn.views import ViewBackbone, check_locality
from mmpatchcert.registry import MODELS

# What a certificate keeps to spare, in mean logits, for a backbone that rounds differently.
MARGINS = {'float32': 1e-3, 'bfloat16': 0.05}


@lru_cache(64)
def _windows(backbone: ViewBackbone, size: torch.Size, patch: Patch) -> Windows:
    with torch.inference_mode(False):
        return Windows.covering(backbone.geometry(*size), patch)


class _OnLocalLogits(GuardedClassifier):
    def __init__(self, classifier: Mapping[str, Any], **settings: Any) -> None:
        super().__init__(classifier, **settings)
        if not isinstance(self.base, LocalClassifier):
            raise InputError(
                f'{type(self).__name__} needs small footprints, which a {type(self.base).__name__} '
                "does not declare. Use a model of type 'mmpatchcert.LocalClassifier', as "
                'patchguard_tiled-vit_cifar10 does, or PatchCleanser, which takes any classifier.'
            )
        if not self.base.backbone.precision:
            self._precision = 'float32'
        self.weights_changed()

    def weights_changed(self) -> None:
        self._probed = False

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The checkpoints of timm and of BagNet's authors hold the backbone's layers beside the last one."""
        if any(name.startswith('backbone.') for name in weights):
            return weights
        backbone, last = getattr(self.base.backbone, 'split_published', split_published)(weights)
        parts = ('backbone', backbone), ('fc', last)
        return {f'{part}.{name}': value for part, named in parts for name, value in named.items()}

    def windows(self, images: Tensor, patch: Patch) -> Windows:
        if not (self._probed or self.training):
            check_locality(self.base.backbone, (126, 140), images.device)
            self._probed = True
        return _windows(self.base.backbone, images.shape[-2:], patch)

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'margin': MARGINS[self.precision]}

    def loss(self, images: Tensor, samples: Any, patch: Patch) -> dict[str, Tensor]:
        """The plain loss, and one on clipped evidence in which the true class keeps only the share
        of the cells that the patch and the mask leave it."""
        local = self.base.local_logits(images)
        labels = torch.cat([sample.gt_label for sample in samples])
        windows = self.windows(images, patch)
        lost = 2 * float(windows.rows.mean(2).amax(0).mean() * windows.cols.mean(2).amax(0).mean())
        kept = 1 - min(lost, 0.5) * F.one_hot(labels, local.shape[2])
        return {
            'loss': F.cross_entropy(local.mean((1, 3, 4)), labels),
            'loss_clipped': F.cross_entropy(local.relu().mean((1, 3, 4)) * kept, labels),
        }


@MODELS.register_module()
class PatchGuard(_OnLocalLogits):
    """A class scores its share of the masked evidence.

    Args:
        floor: A local logit is evidence by as much as it exceeds this. Training suits the logits to 0.
    """

    defense, guarantee, certifies_predictions = 'patchguard', 'recovery', True

    def __init__(
        self, classifier: Mapping[str, Any], *, floor: float = 0.0, **settings: Any
    ) -> None:
        super().__init__(classifier, **settings)
        self.floor = float(floor)

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'floor': self.floor}

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        evidence, windows = (
            quantise(output.local_logits.cpu() - self.floor),
            self.windows(image, patch),
        )
        finite, margin = bool(output.local_logits.isfinite().all()), MARGINS[self.precision]
        return Decision(
            lambda label: finite and patchguard.certify(evidence, label, windows, margin),
            patchguard.scores(evidence, windows),
        )


@MODELS.register_module()
class PatchGuardPlusPlus(_OnLocalLogits):
    """The prediction is the classifier's own, and gains ``verified``.

    Args:
        confidence: Masked votes below this probability raise no alert, and certify nothing.
    """

    defense, guarantee, certifies_predictions = 'patchguard++', 'alert', True

    def __init__(
        self, classifier: Mapping[str, Any], *, confidence: float = 0.5, **settings: Any
    ) -> None:
        if not 0 <= confidence < 1:
            raise InputError(f'confidence must be 0 or more and below 1; got {confidence}.')
        super().__init__(classifier, **settings)
        self.confidence = confidence

    def decide(self, image: Tensor, output: Any, patch: Patch) -> Decision:
        votes = MaskedVotes(output.local_logits.cpu(), self.windows(image, patch), self.confidence)
        certify = partial(votes.certify, margin=MARGINS[self.precision])
        return Decision(certify, fields={'verified': votes.verified(int(output.pred_label))})

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), 'confidence': self.confidence}
