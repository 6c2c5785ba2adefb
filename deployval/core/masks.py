"""Binary masks as COCO's compressed run-length strings, which go down each column in turn.

A mask's "edges" are the rising places in that order at which it turns on or off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Size


def edges_to_rles(edges: Array, owners: Array, count: int, size: Size) -> Array:
    """`count` masks from all their edges, sorted by owner. Two edges in one place cancel."""
    pixels = size[0] * size[1]
    inner = edges < pixels
    places = _unpaired(owners[inner].astype(np.int64) * pixels + edges[inner])
    # Laid end to end, each mask closes with a run that reaches the start of the next.
    borders = np.arange(1, count + 1) * pixels
    ends = np.searchsorted(places, borders)
    runs = np.diff(np.insert(places, ends, borders), prepend=0)
    return _compressed(runs, ends + np.arange(1, count + 1))


def _unpaired(places: Array) -> Array:
    lasts = np.flatnonzero(np.diff(places, append=-1))
    return places[lasts[np.diff(lasts, prepend=-1) & 1 == 1]]


def _compressed(runs: Array, ends: Array) -> Array:
    """The inverse of `rle_to_runs`, for many masks at once: their runs stop at `ends`."""
    values = runs.copy()
    values[2:] -= runs[:-2]
    plain = np.minimum(np.append(0, ends)[:-1, None] + np.arange(3), ends[:, None] - 1)
    values[plain] = runs[plain]
    lengths = 1 + np.searchsorted(16 * 32 ** np.arange(7), values ^ (values >> 63), side="right")
    stops = np.cumsum(lengths)
    codes = np.empty(lengths.sum(), np.uint8)
    places = stops - lengths
    while len(values):
        more = lengths > 1
        codes[places] = (values & 31) + 32 * more + 48
        values, places, lengths = values[more] >> 5, places[more] + 1, lengths[more] - 1
    text, cuts = codes.tobytes(), stops[ends - 1].tolist()
    return object_column([text[a:b] for a, b in zip([0, *cuts], cuts, strict=False)])


def polygons_to_rle(polygons: Sequence[Sequence[float]], size: Size) -> bytes:
    """The union of flat x, y rings of three or more points, as pycocotools fills them."""
    from pycocotools import mask

    return mask.merge(mask.frPyObjects([list(ring) for ring in polygons], *size))["counts"]


def runs_to_rle(runs: Sequence[int], size: Size) -> bytes:
    from pycocotools import mask

    return mask.frPyObjects({"counts": list(runs), "size": list(size)}, *size)["counts"]


def blank_rle(size: Size) -> bytes:
    return _compressed(np.array([size[0] * size[1]]), np.array([1]))[0]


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


def mirrored_rles(rles: Array, size: Size) -> Array:
    """Each mask flipped from left to right, without a pixel being drawn."""
    edges = [_mirrored_edges(np.cumsum(rle_to_runs(rle))[:-1], size) for rle in rles]
    owners = np.repeat(np.arange(len(rles)), [len(some) for some in edges])
    return edges_to_rles(np.concatenate([np.zeros(0, np.int64), *edges]), owners, len(rles), size)


def _mirrored_edges(edges: Array, size: Size) -> Array:
    height, width = size
    # A run that goes on into the next column is cut, so that each column stands alone.
    carried = np.flatnonzero(np.searchsorted(edges, np.arange(width + 1) * height) & 1)
    opened, closed = carried[carried < width], carried - 1
    columns, rows = np.divmod(edges[edges < height * width], height)
    columns = np.concatenate([columns, opened, closed])
    rows = np.concatenate([rows, np.zeros_like(opened), np.full_like(closed, height)])
    return np.sort((width - 1 - columns) * height + rows)


def as_coco(rles: Sequence[bytes] | Array, size: Size) -> list[dict[str, Any]]:
    return [{"size": list(size), "counts": rle} for rle in rles]


def mask_areas(rles: Array, size: Size) -> Array:
    from hotcoco import mask

    return np.asarray(mask.area(as_coco(rles, size)) if len(rles) else [], np.int64)


def mask_boxes(rles: Array, size: Size) -> Array:
    """The xywh box around each mask."""
    from hotcoco import mask

    return np.asarray(mask.toBbox(as_coco(rles, size)) if len(rles) else []).reshape(-1, 4)


def mask_iou(rles: Array, others: Array, size: Size, crowd: Array) -> Array:
    """IoU of every pair. Against a crowd, the union is the first mask's area."""
    from hotcoco import mask

    if not len(rles) or not len(others):
        return np.zeros((len(rles), len(others)))
    return np.asarray(mask.iou(as_coco(rles, size), as_coco(others, size), crowd.tolist()))


def object_column(items: Sequence[bytes]) -> Array:
    column = np.empty(len(items), object)
    column[:] = items
    return column
