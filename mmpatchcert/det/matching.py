"""Which detection finds which object, and average precision, by the rules of VOC or of COCO."""

from __future__ import annotations

import numpy as np
import torch
from torchvision.ops import box_area, box_iou

IOU = 0.5
COCO_MAX_DETECTIONS = 100  # for each class in an image
HIT, MISS, NEITHER = 1, 0, -1


def _overlaps(boxes: np.ndarray, truth: np.ndarray, ignored: np.ndarray, style: str) -> np.ndarray:
    inclusive = np.array([0, 0, 1, 1]) * (style == 'voc')  # VOC counts a box's last pixel
    first, second = torch.from_numpy(boxes + inclusive), torch.from_numpy(truth + inclusive)
    overlaps = box_iou(first, second)
    if style == 'coco':  # a crowd is measured by how much of the detection it holds
        areas = box_area(first)[:, None]
        held = overlaps * (areas + box_area(second)) / (1 + overlaps) / areas
        overlaps = torch.where(torch.from_numpy(ignored), held, overlaps)
    return overlaps.nan_to_num(0).numpy()


def match(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray,
    truth: dict[str, np.ndarray], style: str,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Match class by class and one to one, best score first.

    Returns each detection's outcome, and for each object the score of the detection that found it,
    or minus infinity. Raising a score threshold changes no match above it.
    """
    outcomes = np.full(len(boxes), MISS)
    found_at = np.full(len(truth['boxes']), -np.inf)
    for label in np.unique(labels):
        ranked = np.flatnonzero(labels == label)
        ranked = ranked[np.argsort(-scores[ranked], kind='stable')]
        objects = np.flatnonzero(truth['labels'] == label)
        ignored = truth['ignored'][objects]
        overlaps = _overlaps(boxes[ranked], truth['boxes'][objects], ignored, style)
        for row in np.flatnonzero((overlaps >= IOU).any(1)):
            taken = (found_at[objects] > -np.inf) & ~ignored
            if style == 'voc':
                best = int(overlaps[row].argmax())
            else:  # the best free object, else a crowd; among equals the last, as in pycocotools
                merit = np.where(~taken & (overlaps[row] >= IOU), overlaps[row] + ~ignored, 0)
                best = len(merit) - 1 - int(merit[::-1].argmax())
            if not taken[best] and overlaps[row, best] >= IOU:
                outcomes[ranked[row]] = NEITHER if ignored[best] else HIT
                found_at[objects[best]] = max(found_at[objects[best]], scores[ranked[row]])
    return outcomes, found_at


def beyond_coco_limit(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The detections that pycocotools leaves out of AP."""
    beyond = np.zeros(len(scores), bool)
    for label in np.unique(labels):
        same = np.flatnonzero(labels == label)
        beyond[same[np.argsort(-scores[same], kind='stable')[COCO_MAX_DETECTIONS:]]] = True
    return beyond


def average_precision(
    scores: np.ndarray, hits: np.ndarray, objects: int, style: str, held: np.ndarray
) -> float:
    """For one class: the area under the curve (VOC from 2010), or its 101 points (COCO).

    The detections in the mask ``held`` were held back by an alert, and so join their equals all at
    once. The curve has no points between them.
    """
    order = np.argsort(-scores, kind='stable')
    scores, found = scores[order], hits[order].cumsum()
    reachable = np.ones(len(scores), bool)
    reachable[:-1] = (scores[1:] != scores[:-1]) | ~np.isin(scores[1:], scores[held[order]])
    recall = found[reachable] / objects
    precision = (found / np.arange(1, len(found) + 1))[reachable]
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if style == 'voc':
        return float(np.diff(recall, prepend=0) @ envelope)
    return float(np.append(envelope, 0)[np.searchsorted(recall, np.linspace(0, 1, 101))].mean())
