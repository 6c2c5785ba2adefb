"""Average precision with each image counted any number of times, from matches made once."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence

_RECALLS = np.linspace(0, 1, 101)


class WeightedAP:
    """Precision only peaks at a hit, so a resample costs one running sum over the detections
    and otherwise touches only the hits. A curve is one threshold of one class."""

    def __init__(self, evidence: Evidence, class_count: int, threshold_count: int) -> None:
        self._shape = (threshold_count, class_count)
        counted = ~evidence["truth_ignored"]
        self._truth_images = evidence.owners("truth_ignored")[counted]
        self._truth_classes = evidence["truth_classes"][counted]

        # Not counted at any threshold: left out once, here.
        rows = np.flatnonzero(evidence["ignored"] != (1 << threshold_count) - 1)
        rows = rows[np.lexsort((-evidence["scores"][rows], evidence["classes"][rows]))]
        classes = evidence["classes"][rows]
        self._images = evidence.owners("scores")[rows].astype(np.intp)

        def marked(column: str) -> tuple[Array, Array]:
            bits = evidence[column][rows]
            places = [np.flatnonzero(bits >> t & 1) for t in range(threshold_count)]
            levels = np.repeat(np.arange(threshold_count), [len(found) for found in places])
            return levels, np.concatenate(places)

        levels, places = marked("hits")
        skipped_levels, skipped = marked("ignored")
        class_starts = np.searchsorted(classes, classes[places])
        skipped_keys = skipped_levels * len(rows) + skipped
        self._hit_images, self._skipped_images = self._images[places], self._images[skipped]
        self._spans = (class_starts, places + 1)
        self._skipped_spans = [
            np.searchsorted(skipped_keys, levels * len(rows) + edge) for edge in self._spans
        ]
        self._curves = levels * class_count + classes[places]
        self._curve_edges = np.searchsorted(self._curves, np.arange(np.prod(self._shape) + 1))

    def __call__(self, times: Array) -> Array:
        """AP as thresholds x classes, NaN for a class with no truth among the counted images."""
        times = times.astype(np.int64)
        truths = np.bincount(self._truth_classes, times[self._truth_images], self._shape[1])
        seen, skipped = _running(times[self._images]), _running(times[self._skipped_images])
        found = _running(times[self._hit_images])
        (start, end), (skipped_start, skipped_end) = self._spans, self._skipped_spans
        ranks = seen[end] - seen[start] - (skipped[skipped_end] - skipped[skipped_start])
        found_before = found[self._curve_edges[:-1]]
        precision = (found[1:] - found_before[self._curves]) / np.maximum(ranks, 1)

        # The first hit of each curve that reaches each recall, or the curve's end.
        needed = np.tile(_hits_needed(truths), (self._shape[0], 1)) + found_before[:, None]
        ends = self._curve_edges[1:, None]
        reached = np.minimum(np.searchsorted(found[1:], needed), ends)
        edges = np.concatenate([reached, ends], axis=1)
        peaks = np.maximum.reduceat(np.append(precision, 0), edges.ravel()).reshape(edges.shape)
        peaks = np.where(reached < ends, peaks[:, :-1], 0)
        envelope = np.maximum.accumulate(peaks[:, ::-1], axis=1)
        return np.where(truths > 0, envelope.mean(axis=1).reshape(self._shape), np.nan)


def _running(values: Array) -> Array:
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def _hits_needed(truths: Array) -> Array:
    """The least k with k / truths >= each recall, in the scorers' own floating point."""
    total = np.maximum(truths, 1)[:, None]
    needed = np.floor(_RECALLS * total)
    return np.maximum(needed + (needed / total < _RECALLS), 1).astype(np.int64)
