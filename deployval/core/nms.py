"""Non-maximum suppression."""

from __future__ import annotations

import struct

import numpy as np

from deployval.core.arrays import Array
from deployval.core.opencv import cv2

_BOXES_A_CALL = 64
_FAR = 2**20  # pixels; past any image, and small enough for float64 to move boxes exactly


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
    # Not OpenCV's batched form: it lets boxes with negative coordinates suppress other classes,
    # and compares every box with the survivors of all classes.
    xywh = np.minimum(np.maximum(boxes, -_FAR, dtype=np.float64), _FAR)
    for axis in (0, 1):  # NumPy is slow along an axis of two
        xywh[:, axis + 2] -= xywh[:, axis]
    survives = np.minimum(xywh[:, 2], xywh[:, 3]) <= 0  # an empty box overlaps nothing
    (order,) = (~survives).nonzero()
    order = order[groups[order].argsort(kind="stable")]
    xywh, grouped = xywh.take(order, axis=0), groups[order]
    # Small groups share a call, each moved clear of the others.
    changes = grouped[1:] != grouped[:-1]
    xywh[1:, 0] += changes.cumsum() * (3.0 * _FAR)
    # The forms that OpenCV reads fastest.
    rectangles = list(struct.iter_unpack("4d", xywh.tobytes()))
    ranks = np.arange(len(order), 0, -1, dtype=np.float32)
    start = 0
    for end in [*(changes.nonzero()[0] + 1).tolist(), len(order)]:
        if end - start >= _BOXES_A_CALL or start < end == len(order):
            kept = cv2.dnn.NMSBoxes(rectangles[start:end], ranks[start:end], 0.0, iou)
            survives[order[start:end][kept]] = True
            start = end
    return survives.nonzero()[0]
