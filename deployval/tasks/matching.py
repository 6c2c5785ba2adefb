"""COCO's matching of one image's detections, at every threshold in one pass."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array

COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def match(
    overlaps: Array, truth_ignored: Array, crowd: Array, thresholds: Array = COCO_THRESHOLDS
) -> tuple[Array, Array]:
    """For each detection, where it hits and where it is ignored: bit t stands for threshold t.

    `overlaps` is detections (best first) x truths, and zero between classes. A detection takes
    the free truth that it overlaps most, and an ignored one only if there is no other.
    """
    kind = np.min_scalar_type((1 << len(thresholds)) - 1)
    hits, ignored = np.zeros(len(overlaps), kind), np.zeros(len(overlaps), kind)
    detections, truths = np.nonzero(overlaps >= thresholds[0])
    values = overlaps[detections, truths]
    order = np.lexsort((-truths, -values, truth_ignored[truths], detections))
    passed = np.searchsorted(thresholds, values[order], side="right").tolist()
    is_ignored, is_crowd = truth_ignored.tolist(), crowd.tolist()
    taken, settled = [0] * len(is_crowd), [0] * len(overlaps)
    pairs = zip(detections[order].tolist(), truths[order].tolist(), passed, strict=True)
    for detection, truth, count in pairs:
        bits = ((1 << count) - 1) & ~(taken[truth] | settled[detection])
        if bits:
            settled[detection] |= bits
            (ignored if is_ignored[truth] else hits)[detection] |= bits
            if not is_crowd[truth]:
                taken[truth] |= bits
    return hits, ignored


def match_nearest(overlaps: Array, crowd: Array, thresholds: Array) -> tuple[Array, Array]:
    """As `match`, but with no second choice: a detection whose nearest truth is taken misses."""
    kind = np.min_scalar_type((1 << len(thresholds)) - 1)
    hits, ignored = np.zeros(len(overlaps), kind), np.zeros(len(overlaps), kind)
    if not overlaps.size:
        return hits, ignored
    passing = np.array([(1 << count) - 1 for count in range(len(thresholds) + 1)], kind)
    reached, covered = (
        passing[np.searchsorted(thresholds, (overlaps * among).max(axis=1), side="right")]
        for among in (~crowd, crowd)
    )
    nearest, taken = (overlaps * ~crowd).argmax(axis=1), np.zeros(len(crowd), kind)
    for detection in np.flatnonzero(reached):
        hits[detection] = reached[detection] & ~taken[nearest[detection]]
        taken[nearest[detection]] |= reached[detection]
    return hits, covered & ~hits


def past_cap(classes: Array, cap: int) -> Array:
    """The rows, best first, that have `cap` better ones of their class before them."""
    if len(classes) <= cap or np.bincount(classes).max() <= cap:
        return np.zeros(0, np.intp)
    order = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[ranks >= cap]
