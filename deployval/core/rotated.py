"""Rotated rectangles: cx, cy, w, h and the angle in radians from the x axis toward the y axis."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from deployval.core.arrays import Array

Rectangle = tuple[float, float, float, float, float]

_CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_PAIRS_AT_ONCE = 50_000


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


def corner_points(rotated: Array) -> Array:
    """n x 4 x (x, y), in order around each rectangle."""
    along, across = (_CORNER_SIGNS * rotated[:, None, 2:4] / 2).transpose(2, 0, 1)
    cos, sin = np.cos(rotated[:, 4:]), np.sin(rotated[:, 4:])
    offsets = np.stack([along * cos - across * sin, along * sin + across * cos], axis=-1)
    return rotated[:, None, :2] + offsets


def upright_boxes(rotated: Array) -> Array:
    """The corner boxes around rotated rectangles."""
    cos, sin = np.abs(np.cos(rotated[:, 4:])), np.abs(np.sin(rotated[:, 4:]))
    half = (rotated[:, [2, 3]] * cos + rotated[:, [3, 2]] * sin) / 2
    return np.concatenate([rotated[:, :2] - half, rotated[:, :2] + half], axis=1)


def rotated_iou(
    rotated: Array, others: Array, wanted: Array | bool = True, crowd: Array | None = None
) -> Array:
    """Exact IoU of the `wanted` pairs. Against a crowd, the union is the first one's area."""
    rotated, others = rotated.astype(np.float64), others.astype(np.float64)
    touching = _touch(upright_boxes(rotated)[:, None], upright_boxes(others))
    all_rows, all_columns = np.nonzero(touching & wanted)
    table = np.zeros(touching.shape)
    for start in range(0, len(all_rows), _PAIRS_AT_ONCE):
        rows, columns = (pairs[start : start + _PAIRS_AT_ONCE] for pairs in (all_rows, all_columns))
        is_crowd = False if crowd is None else crowd[columns]
        table[rows, columns] = _paired_iou(rotated[rows], others[columns], is_crowd)
    return table


def _touch(boxes: Array, others: Array) -> Array:
    across = (boxes[..., 0] < others[..., 2]) & (others[..., 0] < boxes[..., 2])
    return across & (boxes[..., 1] < others[..., 3]) & (others[..., 1] < boxes[..., 3])


def _paired_iou(first: Array, second: Array, crowd: Array | bool = False) -> Array:
    shared, area = _shared_areas(first, second), first[:, 2] * first[:, 3]
    union = np.where(crowd, area, area + second[:, 2] * second[:, 3] - shared)
    return np.clip(shared / np.where(union > 0, union, np.inf), 0, 1)


def _shared_areas(first: Array, second: Array) -> Array:
    """Seen from the second, which is then upright, the first's outline is clamped into it.

    The clamped outline encloses the intersection, and has no special case for shared edges.
    """
    (x, y), cos, sin = (first[:, :2] - second[:, :2]).T, np.cos(second[:, 4]), np.sin(second[:, 4])
    seen = [x * cos + y * sin, y * cos - x * sin, *first[:, 2:4].T, first[:, 4] - second[:, 4]]
    starts = corner_points(np.stack(seen, axis=1))
    steps, half = starts[:, [1, 2, 3, 0]] - starts, second[:, None, 2:4] / 2
    # An edge bends where it crosses one of the four lines that bound the second.
    divisor = np.where(steps == 0, np.inf, steps)
    bends = [np.zeros((len(first), 4, 1)), (half - starts) / divisor, (-half - starts) / divisor]
    shares = np.sort(np.concatenate(bends, axis=2).clip(0, 1), axis=2)
    points = (starts[:, :, None] + shares[..., None] * steps[:, :, None]).reshape(-1, 20, 2)
    points = np.clip(points, -half, half)
    after = np.roll(points, -1, axis=1)
    return np.abs((points[..., 0] * after[..., 1] - points[..., 1] * after[..., 0]).sum(axis=1)) / 2


def suppress_rotated(rotated: Array, groups: Array, iou: float, most: int) -> Array:
    """Greedy NMS by exact IoU: the first `most` rows, best first, that survive in their group."""
    rotated = rotated.astype(np.float64)
    boxes, alive = upright_boxes(rotated), np.ones(len(rotated), bool)
    kept: list[int] = []
    while len(kept) < most and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        rivals = np.flatnonzero(alive & (groups == groups[best]))
        rivals = rivals[_touch(boxes[rivals], boxes[best])]
        if len(rivals):
            alive[rivals] = _paired_iou(rotated[rivals], rotated[[best]]) <= iou
    return np.array(kept, np.intp)


def suppress_gaussians(rotated: Array, groups: Array, iou: float, most: int) -> Array:
    """Fast NMS by ProbIoU: any better rectangle suppresses, even one that is itself suppressed.

    ProbIoU is 1 minus the Hellinger distance of the Gaussians with the rectangles' moments.
    """
    x, y, width, height, angle = rotated.astype(np.float64).T
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    xy, spread = (along - across) * cos * sin, np.abs(width * height) / 12
    limit = -math.log(1 - (1 - iou) ** 2)  # the Bhattacharyya distance at which ProbIoU is `iou`
    # Two that are further apart along an axis than their reaches together are past the limit.
    reach_x, reach_y = np.sqrt(4 * limit * xx), np.sqrt(4 * limit * yy)
    alive = np.ones(len(rotated), bool)
    for better, worse in _pairs_in_reach(x - reach_x, x + reach_x, groups):
        near = alive[worse] & (np.abs(y[better] - y[worse]) <= reach_y[better] + reach_y[worse])
        i, j = better[near], worse[near]
        a, b, c, dx, dy = xx[i] + xx[j], yy[i] + yy[j], xy[i] + xy[j], x[i] - x[j], y[i] - y[j]
        determinant = np.maximum(a * b - c * c, 1e-12)
        apart = (b * dx * dx + a * dy * dy - 2 * c * dx * dy) / (4 * determinant)
        unlike = np.log(determinant / np.maximum(4 * spread[i] * spread[j], 1e-12)) / 2
        alive[j[apart + unlike <= limit]] = False
    return np.flatnonzero(alive)[:most]


def _pairs_in_reach(lows: Array, highs: Array, groups: Array) -> Iterator[tuple[Array, Array]]:
    """The rows (lesser, greater) of one group whose intervals overlap, a part at a time."""
    if not len(lows):
        return
    shifts = groups * (highs.max() - lows.min() + 1)
    order = np.argsort(lows + shifts)
    places = np.arange(len(order))
    counts = np.searchsorted((lows + shifts)[order], (highs + shifts)[order], "right") - places - 1
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    for part in np.split(places, cuts):
        many = counts[part]
        seconds = np.repeat(part + 1 - (np.cumsum(many) - many), many) + np.arange(many.sum())
        first, second = np.repeat(order[part], many), order[seconds]
        yield np.minimum(first, second), np.maximum(first, second)
