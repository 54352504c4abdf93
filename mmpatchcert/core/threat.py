"""The threat model, from which every mask size and count of corrupted cells is derived."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from mmpatchcert.errors import InputError, check_whole

FRAMES = ('input', 'source')
MAX_PATCHES = 3  # the combinations of placements grow with this power

PatchSize = int | Sequence[int]


@dataclass(frozen=True)
class ThreatModel:
    """``count`` equal rectangles of arbitrary pixels, each anywhere on the image.

    ``frame`` says whose pixels are meant: the defended network's ``'input'``, or those of the
    ``'source'`` image before any resizing.
    """

    height: int
    width: int
    frame: str = 'input'
    count: int = 1

    def __post_init__(self) -> None:
        for side in (self.height, self.width):
            if isinstance(side, bool) or not isinstance(side, Integral) or side < 1:
                raise InputError(
                    f'Each side of a patch is a whole number of pixels, 1 or more; got {side!r}.'
                )
        if self.frame not in FRAMES:
            raise InputError(f'The frame of a patch is one of {FRAMES}; got {self.frame!r}.')
        check_whole('patch_count', self.count, 1)
        if self.count > MAX_PATCHES:
            raise InputError(f'At most {MAX_PATCHES} patches can be certified; got {self.count}.')

    @classmethod
    def of(cls, patch: PatchSize, frame: str = 'input', count: int = 1) -> ThreatModel:
        """Read a size as configs give it: one side, or ``(height, width)``."""
        sides = patch if isinstance(patch, (list, tuple)) else (patch, patch)
        if len(sides) != 2:
            raise InputError(f'A patch is one side or (height, width) in pixels; got {patch!r}.')
        return cls(sides[0], sides[1], frame, count)  # type: ignore[arg-type]

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def require_single(self, defense: str) -> None:
        if self.count > 1:
            raise InputError(
                f'{defense} cannot certify {self.count} patches at once; only DetectorGuard can.'
            )

    def protocol(self) -> dict[str, object]:
        return {'patch': list(self.size), 'patch_count': self.count, 'frame': self.frame}

    def __str__(self) -> str:
        return f'{self.height}x{self.width}'


@dataclass(frozen=True)
class Resampling:
    """A resize of one axis from ``source`` to ``target`` pixels, with pixel centres aligned.

    A target pixel mixes the source pixels whose centres lie closer than ``support`` to its own.
    ``radius`` is the kernel's: 1 for bilinear, 2 for bicubic. Antialiasing stretches it when shrinking.
    """

    source: int
    target: int
    radius: float = 1.0
    antialias: bool = True

    @property
    def step(self) -> float:
        return self.source / self.target

    @property
    def support(self) -> float:
        return self.radius * (max(self.step, 1.0) if self.antialias else 1.0)

    def touched(self, pixels: int) -> int:
        """The most target pixels that a run of source pixels can change."""
        if self.source == self.target:
            return min(pixels, self.target)
        # The slack admits a kernel tail that the resizer's own rounding leaves just above zero.
        return min(math.ceil((pixels - 1 + 2 * self.support) / self.step + 1e-3), self.target)

    def sources(self, start: int, stop: int) -> tuple[int, int]:
        """The source pixels that target pixels ``[start, stop)`` can depend on."""
        if self.source == self.target:
            return start, stop
        first = math.floor((start + 0.5) * self.step - self.support + 0.49)
        last = math.floor((stop - 0.5) * self.step + self.support + 0.51)
        return max(first, 0), min(last, self.source)
