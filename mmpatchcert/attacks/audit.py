"""Attacking one sample, and what that says of its certificate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from mmpatchcert.attacks.patch import Goal, optimise, place


class Verdict(NamedTuple):
    """On one image: whether the plain model is right, whether the defended one is right or alerts,
    and whether a certificate's promise is kept."""

    base: bool
    defended: bool
    promise: bool


class Victim(ABC):
    """An image's label, or an object in it.

    Attributes:
        image: What the patch is put on, in BGR.
        size, count: Of the patches, in its pixels.
    """

    image: Tensor
    size: tuple[int, int]
    count: int
    certified: bool
    target: dict[str, Any]

    @abstractmethod
    def plain_loss(self, image: Tensor) -> Tensor:
        """Against the base model."""

    @abstractmethod
    def adaptive_loss(self, image: Tensor) -> Tensor:
        """Against it and the defense together."""

    @abstractmethod
    def base_holds(self, image: Tensor) -> bool:
        """``judge(image).base``, without the cost of the defense."""

    @abstractmethod
    def judge(self, image: Tensor) -> Verdict: ...


def audit(victim: Victim, steps: int, adaptive: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A record, and the patched images by attack. The adaptive attack goes on from the plain one."""
    clean = victim.judge(victim.image)
    record = {
        **victim.target,
        'certified': victim.certified,
        'clean': clean._asdict(),
        'attacks': {},
    }
    if not (clean.base or clean.defended or victim.certified):
        return record, {}

    def beaten(image: Tensor) -> bool:
        verdict = victim.judge(image)
        return not (verdict.promise if victim.certified else verdict.defended)

    goals = {'plain': Goal(victim.plain_loss, lambda image: not victim.base_holds(image))}
    if adaptive:
        goals['adaptive'] = Goal(victim.adaptive_loss, beaten)
    record['patches'] = boxes = place(goals['plain'], victim.image, victim.size, victim.count)
    image, images = victim.image, {}
    for name, goal in goals.items():
        images[name] = image = optimise(goal, image, boxes, steps)
        record['attacks'][name] = victim.judge(image)._asdict()
    return record, images
