"""How an objectness predictor is trained. A config changes it with ``objectness_recipe``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        epochs: Passes over the images, or over their cells for a frozen backbone.
        steps: If given, train for this many steps instead.
        batch_size: Images in a step. A frozen backbone's head takes batches of cells instead.
        lr: The peak learning rate of AdamW.
        pretrained: A BagNet checkpoint to start from.
        distil: Teach a BagNet from the tiled ViT, one crop of each image in an epoch, instead of with
            the paper's loss.
        tilings: The views that a tiled ViT's head learns from, if not those that it will run on. Larger
            tiles among them make a better head for small ones too.
    """

    epochs: float = 20
    steps: int | None = None
    batch_size: int = 8
    lr: float = 1e-3
    pretrained: str | None = None
    distil: bool = False
    tilings: Sequence[Sequence[int]] | None = None


HEAD_RECIPE = Recipe(epochs=2, lr=2e-3)
MANY_IMAGES = 600


@dataclass(frozen=True)
class Regularisation:
    """Of a frozen backbone's head. With few images it needs more weight decay, and does worse for
    learning from ``other_tiles`` than its own. The noise is added to the standardised features."""

    noise: float
    decay: float
    other_tiles: bool

    @classmethod
    def of(cls, images: int) -> Regularisation:
        return cls(0.8, 0.5, True) if images >= MANY_IMAGES else cls(0.6, 1.0, False)
