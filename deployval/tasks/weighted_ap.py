"""Average precision with each image counted any number of times, from matches made once."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence

_RECALLS = np.linspace(0, 1, 101)


class WeightedAP:
    """A curve is one threshold of one class, and its precision peaks only where a streak of hits
    ends. So a resample costs a running sum over detections and hits, and then touches only peaks.

    The copies of a detection rank side by side. In a really duplicated dataset, that differs only
    where a hit and a miss of one image and class have the very same score.
    """

    def __init__(
        self,
        evidence: Evidence,
        class_count: int,
        threshold_count: int,
        recall_type: type = np.float64,
    ) -> None:
        self._shape, self._recall_type = (threshold_count, class_count), recall_type
        counted = ~evidence["truth_ignored"]
        self._truth_images = evidence.owners("truth_ignored")[counted].astype(np.intp)
        self._truth_classes = evidence["truth_classes"][counted].astype(np.intp)

        rows = _ranked_rows(evidence, class_count, threshold_count)
        classes, images = evidence["classes"][rows], evidence.owners("scores")[rows]
        levels, hits = _marked(evidence["hits"][rows], threshold_count)
        skipped_levels, skipped = _marked(evidence["ignored"][rows], threshold_count)
        # One running sum serves three lists: the detections, the hits and the ignored ones.
        self._images = np.concatenate([images, images[hits], images[skipped]]).astype(np.intp)
        first_hit, first_skipped = len(rows), len(rows) + len(hits)
        skipped_keys = skipped_levels * len(rows) + skipped

        def marks(hit: Array, hits_before: Array, rows_before: Array) -> Array:
            ignored_before = np.searchsorted(skipped_keys, levels[hit] * len(rows) + rows_before)
            return np.stack([rows_before, first_hit + hits_before, first_skipped + ignored_before])

        curves = levels * class_count + classes[hits]
        self._curves, firsts = np.unique(curves, return_index=True)
        ends_streak = (np.diff(curves, append=-1) != 0) | (np.diff(hits, append=-1) != 1)
        peaks = np.flatnonzero(ends_streak)
        self._starts = marks(firsts, firsts, np.searchsorted(classes, classes[hits[firsts]]))
        self._peaks = marks(peaks, peaks + 1, hits[peaks] + 1)
        self._first_peaks = np.searchsorted(peaks, firsts)
        self._peak_counts = np.diff(self._first_peaks, append=len(peaks))
        # Lifts each curve above all later ones, so that one running maximum serves them all.
        self._lifts = np.repeat(np.arange(len(firsts), 0.0, -1), self._peak_counts)

    def __call__(self, times: Array) -> Array:
        """AP as thresholds x classes, NaN for a class with no truth among the counted images."""
        truths = np.bincount(self._truth_classes, times[self._truth_images], self._shape[1])
        table = np.zeros(self._shape)
        if len(self._curves):
            table.flat[self._curves] = self._areas(times, truths[self._curves % self._shape[1]])
        table[:, truths == 0] = np.nan
        return table

    def _areas(self, times: Array, truths: Array) -> Array:
        sums = np.zeros(len(self._images) + 1, np.int64)
        np.take(times.astype(np.int64), self._images, out=sums[1:], mode="clip")
        np.cumsum(sums, out=sums)
        seen, found, skipped = sums.take(self._peaks, mode="clip")
        seen_before, found_before, skipped_before = sums[self._starts]
        seen -= skipped
        seen -= (seen_before - skipped_before).repeat(self._peak_counts)
        found = (found - found_before.repeat(self._peak_counts)).astype(np.float64)

        envelope = found / np.maximum(seen, 1) + self._lifts
        np.fmax.accumulate(envelope[::-1], out=envelope[::-1])
        envelope -= self._lifts
        recall = found / np.maximum(truths, 1).repeat(self._peak_counts)
        reached = _recalls_reached(recall.astype(self._recall_type, copy=False))
        gained = reached.copy()
        gained[1:] -= reached[:-1]
        gained[self._first_peaks] = reached[self._first_peaks]
        return np.add.reduceat(envelope * gained, self._first_peaks) / len(_RECALLS)


def _ranked_rows(evidence: Evidence, class_count: int, threshold_count: int) -> Array:
    """By class and falling score, without those that are never counted or follow the last hit."""
    scores, classes, is_hit = evidence["scores"], evidence["classes"], evidence["hits"] != 0
    lowest = np.full(class_count, np.inf)
    np.minimum.at(lowest, classes[is_hit], scores[is_hit])
    counted = evidence["ignored"] != (1 << threshold_count) - 1
    rows = np.flatnonzero(counted & (scores >= lowest[classes]))
    return rows[np.lexsort((-scores[rows], classes[rows]))]


def _marked(bits: Array, threshold_count: int) -> tuple[Array, Array]:
    """The threshold and the place of every set bit."""
    places = [np.flatnonzero(bits >> level & 1) for level in range(threshold_count)]
    levels = np.repeat(np.arange(threshold_count), [len(found) for found in places])
    return levels, np.concatenate(places)


def _recalls_reached(recall: Array) -> Array:
    """How many of the 101 are at most `recall`, in the scorers' own floating point."""
    nearest = (recall * 100 + 0.5).astype(np.intp)
    return nearest + (_RECALLS.take(nearest, mode="clip") <= recall)
