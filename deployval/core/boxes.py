"""Axis-aligned boxes. "Corners" are x1, y1, x2, y2; "xywh" is COCO's corner and size."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array, Size


def centers_to_corners(boxes: Array) -> Array:
    center, half = boxes[:, :2], boxes[:, 2:4] / 2
    return np.concatenate([center - half, center + half], axis=1)


def xywh_to_corners(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], axis=1)


def corners_to_xywh(boxes: Array) -> Array:
    """In float64. Rounding undoes the error of x + w - x, so a file's sizes come back exactly."""
    xywh = boxes.astype(np.float64)
    xywh[:, 2:] = np.round(xywh[:, 2:] - xywh[:, :2], 10)
    return xywh


def clip(boxes: Array, size: Size) -> Array:
    height, width = size
    return np.minimum(np.maximum(boxes, 0), np.array([width, height] * 2, boxes.dtype))


def box_iou(boxes: Array, others: Array, crowd: Array | None = None) -> Array:
    """IoU of every pair of corner boxes. Against a crowd, the union is the first box's area."""
    from hotcoco import mask

    if not len(boxes) or not len(others):
        return np.zeros((len(boxes), len(others)))
    flags = [False] * len(others) if crowd is None else crowd.tolist()
    return np.asarray(mask.iou(corners_to_xywh(boxes), corners_to_xywh(others), flags))
