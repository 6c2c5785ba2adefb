"""Masks and rotated rectangles from the outlines that label files hold."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from deployval.core.arrays import Array, Size

Rectangle = tuple[float, float, float, float, float]  # cx, cy, w, h, radians


def polygons_to_rle(polygons: Sequence[Sequence[float]], size: Size) -> bytes:
    """The union of flat x, y rings of three or more points, as pycocotools fills them."""
    from pycocotools import mask

    return mask.merge(mask.frPyObjects([list(ring) for ring in polygons], *size))["counts"]


def runs_to_rle(runs: Sequence[int], size: Size) -> bytes:
    from pycocotools import mask

    return mask.frPyObjects({"counts": list(runs), "size": list(size)}, *size)["counts"]


def rle_to_runs(rle: bytes) -> Array:
    """The run lengths in a compressed RLE; ValueError if it is none.

    Scorers trust these strings, and overrun memory on a damaged one.
    """
    codes = np.frombuffer(rle, np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("its counts are not a compressed RLE")
    # Five bits a character, low bits first. Bit 32 says that more follow, and 16 is the sign.
    ends = np.flatnonzero((codes & 32) == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if lengths.max() > 7:
        raise ValueError("its counts are not a compressed RLE")
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts)
    runs -= ((codes[ends] & 16) >> 4) << (5 * lengths)
    # From the fourth on, each is stored as its difference from the run before last.
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def run_ends(runs: Array, height: int) -> Array:
    """Pixels (x, y) that have the same convex hull as the mask of these runs."""
    bounds = np.cumsum(runs)
    first, last = bounds[0:-1:2], bounds[1::2] - 1
    first, last = first[last >= first], last[last >= first]
    wraps = first // height < last // height  # over the bottom edge, into the next columns
    bottom, top = (first[wraps] // height + 1) * height, last[wraps] // height * height
    pixels = np.concatenate([first, last, bottom - 1, bottom, top - 1, top])
    return np.stack([pixels // height, pixels % height], axis=1)


def long_side_first(cx: float, cy: float, w: float, h: float, angle: float) -> Rectangle:
    """The same rectangle with w >= h and its angle in [-pi/2, pi/2)."""
    if h > w:
        w, h, angle = h, w, angle + math.pi / 2
    return cx, cy, w, h, (angle + math.pi / 2) % math.pi - math.pi / 2


def enclosing_rectangle(points: Array) -> Rectangle:
    """The rectangle of least area around points in pixels."""
    from deployval.core.opencv import cv2

    (cx, cy), (w, h), degrees = cv2.minAreaRect(np.asarray(points, np.float32).reshape(-1, 2))
    return long_side_first(cx, cy, w, h, math.radians(degrees))


def upright_boxes(rotated: Array) -> Array:
    """The corner boxes around rotated rectangles."""
    cos, sin = np.abs(np.cos(rotated[:, 4:])), np.abs(np.sin(rotated[:, 4:]))
    half = (rotated[:, [2, 3]] * cos + rotated[:, [3, 2]] * sin) / 2
    return np.concatenate([rotated[:, :2] - half, rotated[:, :2] + half], axis=1)


def with_visibility(points: Array) -> Array:
    """Keypoints (..., 2 or 3) as x, y, visibility.

    Without a third value, tools write a point that is not labeled as negative or as 0, 0.
    """
    if points.shape[-1] == 3:
        return points
    unlabeled = (points < 0).any(axis=-1, keepdims=True) | (points == 0).all(axis=-1, keepdims=True)
    return np.concatenate([points, np.where(unlabeled, 0.0, 2.0)], axis=-1)
