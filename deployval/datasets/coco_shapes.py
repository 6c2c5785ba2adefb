"""One COCO annotation's box, mask, keypoints or rotated rectangle. Faults are ValueErrors."""

from __future__ import annotations

import math
from typing import Any

import msgspec
import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.masks import polygons_to_rle, rle_to_runs, runs_to_rle
from deployval.core.rotated import Rectangle, enclosing_rectangle, long_side_first, upright_boxes
from deployval.datasets import shapes
from deployval.datasets.coco_file import Annotation
from deployval.datasets.headers import MAX_PIXELS

_UNSTATED_SIDE = 32_768  # bounds polygons when the file does not give the image's size


class Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


Outline = list[list[float]] | Rle

_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | Rle | None, strict=False)
_KEYPOINTS = msgspec.json.Decoder(list[list[float] | float] | None, strict=False)
_STORED = msgspec.msgpack.Decoder(Outline)


def outline(annotation: Annotation, size: Size | None) -> Outline | None:
    """The checked segmentation; None if there is none."""
    found = _decode(_SEGMENTATION, annotation.segmentation, "segmentation")
    if isinstance(found, Rle):
        _runs(found)
        _require_size(found, size)
        return found
    if not found:
        return None
    rings = found if isinstance(found[0], list) else [found]  # some tools write one bare ring
    if any(not isinstance(r, list) or len(r) % 2 or (r and type(r[0]) is list) for r in rings):
        raise ValueError("its segmentation is not a list of polygons [x1, y1, x2, y2, ...]")
    rings = [ring for ring in rings if len(ring) >= 6]  # shorter ones enclose nothing
    side = max(size) if size else _UNSTATED_SIDE
    try:
        if not all(min(ring) >= -side and max(ring) <= 2 * side for ring in rings):
            raise ValueError("its polygon reaches far outside the image")
        if math.isnan(sum(map(sum, rings))):
            raise TypeError
    except TypeError:
        raise ValueError("its polygon holds something other than numbers") from None
    return rings or None


def stored_outline(annotation: Annotation, size: Size | None) -> bytes:
    """Compact, and the same however the file spells its numbers."""
    found = outline(annotation, size)
    if found is None:
        raise ValueError("it has no segmentation, and masks cannot be scored against a box")
    return msgspec.msgpack.encode(found)


def stored_to_rle(stored: bytes, size: Size) -> bytes:
    return _to_rle(_STORED.decode(stored), size)


def stored_area(stored: bytes, size: Size | None) -> float:
    found = _STORED.decode(stored)
    if not isinstance(found, Rle):
        side = int(max(0, *map(max, found))) + 2
        size = size or (side, side)
        found = Rle(size, polygons_to_rle(found, size).decode())
    return float(_runs(found)[1::2].sum())


def outline_box(annotation: Annotation, size: Size | None) -> tuple[float, ...]:
    """x, y, w, h for an annotation that gives a shape but no bbox."""
    found = outline(annotation, size)
    points = _points(found) if found else np.zeros((0, 2))
    if len(points):
        extent = np.ptp(points, axis=0) + isinstance(found, Rle)  # a pixel is one wide
        return (*points.min(axis=0), *extent)
    if stated := _stated_rectangle(annotation, size):
        x1, y1, x2, y2 = upright_boxes(np.array([stated]))[0]
        return x1, y1, x2 - x1, y2 - y1
    raise ValueError("it has no bbox")


def keypoint_values(annotation: Annotation) -> Array:
    """Flat; empty if there are none."""
    found = _decode(_KEYPOINTS, annotation.keypoints, "keypoints") or []
    try:
        return np.array(found, np.float64).ravel()
    except ValueError:
        raise ValueError("its keypoints are not a list of numbers") from None


def keypoints(annotation: Annotation, count: int) -> Array:
    values = keypoint_values(annotation)
    if not len(values):
        return np.zeros((count, 3))
    if len(values) not in (2 * count, 3 * count):
        raise ValueError(f"it has {len(values)} keypoint values; expected {count} x 3")
    points = shapes.with_visibility(values.reshape(count, -1))
    if not set(points[:, 2].tolist()) <= {0, 1, 2} or not np.isfinite(values).all():
        raise ValueError("each keypoint must be x, y and a visibility of 0, 1 or 2")
    return points


def rectangle(annotation: Annotation, size: Size | None, box: Array) -> Rectangle:
    """From `obb`, else around the segmentation, else the x, y, w, h `box` as CVAT turns it."""
    if stated := _stated_rectangle(annotation, size):
        return stated
    found = outline(annotation, size)
    if found and len(points := _points(found)):
        return enclosing_rectangle(_clipped(points, size))
    attributes = msgspec.json.decode(annotation.attributes)
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    angle = math.radians(degrees) if isinstance(degrees, int | float) else 0.0
    x, y, w, h = box
    return long_side_first(x + w / 2, y + h / 2, w, h, angle)


def _stated_rectangle(annotation: Annotation, size: Size | None) -> Rectangle | None:
    stated = msgspec.json.decode(annotation.obb)
    if isinstance(stated, dict):
        stated = stated.get("corners", stated.get("xywhr", math.nan))
    if not stated:
        return None
    try:
        values = np.array(stated, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        values = np.zeros(0)
    if len(values) == 8 and np.isfinite(values).all():
        return enclosing_rectangle(_clipped(values.reshape(4, 2), size))
    if len(values) == 5 and np.isfinite(values).all() and values[2:4].min() > 0:
        return long_side_first(*values.tolist())
    raise ValueError("its obb is neither 8 corner values nor cx, cy, w, h, radians")


def _decode(decoder: msgspec.json.Decoder[Any], raw: msgspec.Raw, field: str) -> Any:
    try:
        return decoder.decode(raw)
    except msgspec.DecodeError as failure:
        raise ValueError(f"its {field} cannot be read: {failure}") from None


def _to_rle(found: Outline, size: Size) -> bytes:
    if not isinstance(found, Rle):
        return polygons_to_rle(found, size)
    _require_size(found, size)
    if isinstance(found.counts, str):
        return found.counts.encode()
    return runs_to_rle(found.counts, size)


def _require_size(rle: Rle, size: Size | None) -> None:
    if size and rle.size != tuple(size):
        raise ValueError(
            f"its mask is {rle.size[1]}x{rle.size[0]}, but the image is {size[1]}x{size[0]}"
        )


def _runs(rle: Rle) -> Array:
    height, width = rle.size
    if isinstance(rle.counts, str):
        runs = rle_to_runs(rle.counts.encode())
    else:
        runs = np.array(rle.counts, np.float64)
    if min(rle.size) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"its mask has the impossible size {width}x{height}")
    if runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"its mask's runs do not add up to {width}x{height} pixels")
    return runs.astype(np.int64)


def _points(found: Outline) -> Array:
    if isinstance(found, Rle):
        return shapes.run_ends(_runs(found), found.size[0])
    return np.concatenate(found).reshape(-1, 2)


def _clipped(points: Array, size: Size | None) -> Array:
    return points.clip(0, size[::-1]) if size else points
