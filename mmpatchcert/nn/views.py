"""The interface of a backbone whose cells each depend on a declared set of pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from mmpatchcert.core.footprints import Geometry
from mmpatchcert.errors import InputError

LARGEST_SCALE = 6  # of the probe's image


class ViewBackbone(nn.Module, ABC):
    """Maps normalised RGB images ``[N, 3, height, width]`` to ``[N, views, H, W, out_channels]``."""

    out_channels: int
    precision: str | None = None  # None if it computes in float32 alone; else the defense sets it
    frozen = False  # True if its weights are pretrained, and never trained or saved here

    @abstractmethod
    def geometry(self, height: int, width: int) -> Geometry:
        """The cells that ``forward`` gives for an image of this size."""


def _probe(
    backbone: ViewBackbone, size: tuple[int, int], cross: bool = True
) -> tuple[Tensor, Tensor]:
    """The pixels to change, and the cells that are declared to see them."""
    geometry = backbone.geometry(*size)
    y, x = size[0] // 2, size[1] // 2 - 1
    probed = torch.zeros(1, 3, *size, dtype=torch.bool)
    probed[..., y, :] = probed[..., x] = cross
    probed[..., -1, -1] = True
    starts_y, starts_x = torch.tensor([y, size[0] - 1]), torch.tensor([x, size[1] - 1])
    rows = geometry.rows.corrupted(starts_y, starts_y + 1)[..., None]
    cols = geometry.cols.corrupted(starts_x, starts_x + 1)[..., None, :]
    return probed, ((rows[0] | cols[0]) & cross) | (rows[1] & cols[1])


@torch.no_grad()
def check_locality(backbone: ViewBackbone, size: tuple[int, int], device: torch.device) -> None:
    """Refuse a backbone in which a pixel reaches a cell outside the declared footprints.

    One probe is NaN, which passes through zero weights and inactive units where a number would not.
    The other is a number, for layers that swallow NaN. A row and a column of each test the two axes,
    and the last pixel tests the far border. The image grows from ``size`` until some cell should see
    none of them. Where footprints span the image, as strips do, the last pixel is probed alone.
    """
    for scale in range(1, LARGEST_SCALE + 1):
        probed, declared = _probe(backbone, (scale * size[0], scale * size[1]))
        if not declared.all():
            break
    else:
        probed, declared = _probe(backbone, size, cross=False)
    probed = probed.to(device)
    clean, *patched = (
        backbone(torch.where(probed, value, 0.5))[0] for value in (0.5, 50.0, torch.nan)
    )
    leaked = ~torch.stack(patched).isclose(clean, 1e-2, 1e-3).all(-1).all(0).cpu() & ~declared
    if leaked.any():
        raise InputError(
            f'{type(backbone).__name__} is not local: a probe reached {int(leaked.sum())} cells outside '
            'their declared footprints, so no certificate would hold. Usual causes are BatchNorm in '
            'training mode or without running statistics, GroupNorm, squeeze-excite, per-image '
            'normalisation, and weights that are not finite.'
        )
