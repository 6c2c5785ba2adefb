"""Thin an edge map, and match its pixels one to one with labeled ones at many thresholds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import OptionError
from deployval.core.opencv import cv2
from deployval_engines.packages import require

MAX_PAIRS = 50_000_000  # of a labeled and a predicted pixel within reach, in one image

_TAN_22_5 = np.float32(math.tan(math.pi / 8))


def thinned(probabilities: Array) -> Array:
    """Zero, but for pixels that are no lower than both neighbors along the gradient."""
    dx = cv2.Sobel(probabilities, cv2.CV_32F, 1, 0, borderType=cv2.BORDER_CONSTANT)
    dy = cv2.Sobel(probabilities, cv2.CV_32F, 0, 1, borderType=cv2.BORDER_CONSTANT)
    across, down = np.abs(dx), np.abs(dy)
    padded = np.pad(probabilities, 1)
    height, width = probabilities.shape

    def is_peak(y: int, x: int) -> Array:
        before = padded[1 - y : 1 - y + height, 1 - x : 1 - x + width]
        after = padded[1 + y : 1 + y + height, 1 + x : 1 + x + width]
        return (probabilities >= before) & (probabilities >= after)

    level = down <= _TAN_22_5 * across
    upright = ~level & (across < _TAN_22_5 * down)
    falling = (dx > 0) == (dy > 0)
    slanted = ~(level | upright) & (falling & is_peak(1, 1) | ~falling & is_peak(1, -1))
    return probabilities * (level & is_peak(0, 1) | upright & is_peak(1, 0) | slanted)


def match_counts(
    strengths: Array, labeled: Array, thresholds: Array, radius: float
) -> tuple[Array, Array]:
    """For each rising threshold, how many pixels reach it, and how many of those are matched."""
    count = len(thresholds)
    places = np.flatnonzero(strengths >= np.float32(thresholds[0] * 0.999))
    # Going down from the highest threshold, the step at which each pixel appears.
    steps = count - np.searchsorted(thresholds, strengths.ravel()[places], "right")
    places, steps = places[steps < count], steps[steps < count]
    predicted = np.bincount(steps, minlength=count).cumsum()
    labels, pixels = _pairs_within(radius, labeled, places)
    return predicted[::-1], _matching_sizes(labels, pixels, steps, count)[::-1]


def _pairs_within(radius: float, labeled: Array, places: Array) -> tuple[Array, Array]:
    """Each near pair, as a labeled pixel's number (rising) and an index into `places`."""
    height, width = labeled.shape
    ys, xs = (axis[:, None] for axis in np.divmod(np.flatnonzero(labeled), width))
    reach = min(int(radius), height - 1)
    _refuse_past_limit(len(ys) * (2 * reach + 1), radius)
    offsets = np.arange(-reach, reach + 1)
    spans = np.sqrt(radius**2 - offsets**2).astype(np.int64)
    # In each row, the predicted pixels within reach are one run of `places`.
    before = np.zeros(height * width + 1, np.int32)
    before[places + 1] = 1
    np.cumsum(before, out=before)
    rows = (ys + offsets) * width
    starts = before.take(rows + np.maximum(xs - spans, 0), mode="clip")
    lengths = before.take(rows + np.minimum(xs + spans + 1, width), mode="clip") - starts
    total = int(lengths.sum(dtype=np.int64))
    _refuse_past_limit(total, radius)
    shifts = starts.ravel() - lengths.cumsum(dtype=np.int32) + lengths.ravel()
    labels = np.arange(len(ys), dtype=np.int32).repeat(lengths.sum(axis=1))
    return labels, shifts.repeat(lengths.ravel()) + np.arange(total, dtype=np.int32)


def _refuse_past_limit(pairs: int, radius: float) -> None:
    if pairs > MAX_PAIRS:
        raise OptionError(
            f"Matching edges within {radius:.0f} pixels takes {pairs:,} pairs of pixels in one "
            f"image; the limit is {MAX_PAIRS:,}. Lower edge_max_dist, or use smaller images."
        )


def _matching_sizes(labels: Array, pixels: Array, steps: Array, count: int) -> Array:
    """The size of a maximum matching at every step, from log2(count) matchings.

    Call a vertex crowded at a step if an alternating path leads to it from an unmatched predicted
    pixel. By König's theorem, the size is the number of crowded labels plus that of predicted
    pixels that are there and not crowded. What is crowded stays so, and so each vertex's first
    crowded step is found by bisection. Vertices in different ranges no longer affect each other,
    which lets one matching halve all the ranges at once.
    """
    if not len(labels):
        return np.zeros(count, np.int64)
    near = np.bincount(pixels, minlength=len(steps)) > 0
    pixels, steps = (near.cumsum(dtype=np.int32) - 1).take(pixels), steps[near]
    label_from, pixel_from = np.zeros(labels[-1] + 1, np.int32), np.zeros(len(steps), np.int32)
    for bit in reversed(range(count.bit_length())):
        present = steps < pixel_from + (1 << bit)
        used = np.flatnonzero(present.take(pixels))
        crowded = _crowded(labels.take(used), pixels.take(used), len(label_from), present)
        label_from += ~crowded[0] * np.int32(1 << bit)
        pixel_from += ~crowded[1] * np.int32(1 << bit)
        kept = np.flatnonzero(label_from.take(labels) == pixel_from.take(pixels))
        labels, pixels = labels.take(kept), pixels.take(kept)

    def by_step(firsts: Array) -> Array:
        return np.bincount(firsts, minlength=count)[:count]

    return (by_step(label_from) + by_step(steps) - by_step(pixel_from)).cumsum()


def _crowded(labels: Array, pixels: Array, label_count: int, present: Array) -> tuple[Array, Array]:
    """For labels and for pixels. By a flow: SciPy's matching can take minutes on such graphs."""
    graphs, pixel_count = scipy_part("sparse.csgraph"), len(present)
    # The vertices are the labels, the pixels, the sink and the source.
    sink = label_count + pixel_count
    source = sink + 1
    fans = np.bincount(labels, minlength=label_count)
    fed = np.flatnonzero(fans)
    targets = [pixels + label_count, np.full(present.sum(), sink), fed]
    starts = np.concatenate([[0], fans, present, [0, len(fed)]]).cumsum(dtype=np.int32)
    capacity = scipy_part("sparse").csr_matrix(
        (np.ones(starts[-1], np.int32), np.concatenate(targets, dtype=np.int32), starts),
        (source + 1, source + 1),
    )
    unused = capacity - graphs.maximum_flow(capacity, source, sink, method="dinic").flow
    reached = np.zeros(source + 1, bool)
    reached[graphs.breadth_first_order(unused.T, sink, return_predecessors=False)] = True
    return reached[:label_count], reached[label_count:sink]


def scipy_part(module: str) -> Any:
    return require(f"scipy.{module}", purpose="Matching edges", install="scipy")
