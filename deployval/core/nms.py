"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array
from deployval.core.opencv import cv2


def suppress(boxes: Array, groups: Array, iou: float, most: int) -> Array:
    """The first `most` rows that survive within their group. Boxes are corners, best first."""
    # Later boxes never change an earlier one's fate, so a prefix that fills the quota suffices.
    prefix = 8 * most
    while True:
        kept = _suppress_all(boxes[:prefix], groups[:prefix], iou)
        if len(kept) >= most or prefix >= len(boxes):
            return kept[:most]
        prefix *= 4


def _suppress_all(boxes: Array, groups: Array, iou: float) -> Array:
    # Group by group: OpenCV's batched form lets boxes with negative coordinates suppress other
    # classes, and compares every box with the survivors of all classes.
    order = np.argsort(groups, kind="stable")
    xywh = boxes[order].astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    rectangles = xywh.tolist()
    ranks = np.arange(len(order), 0, -1, dtype=np.float64).tolist()
    grouped = groups[order]
    ends = [*(np.flatnonzero(grouped[1:] != grouped[:-1]) + 1).tolist(), len(order)]
    survives = np.zeros(len(order), bool)
    for start, end in zip([0, *ends], ends, strict=False):
        group = survives[start:end]
        if end - start <= 1:
            group[:] = True
        else:
            group[cv2.dnn.NMSBoxes(rectangles[start:end], ranks[start:end], 0.0, iou)] = True
    return np.sort(order[survives])
