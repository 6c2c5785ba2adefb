"""Edge detection: the F-measure of thinned edges at the best threshold (ODS and OIS)."""

from __future__ import annotations

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.errors import DatasetError
from deployval.core.evidence import Evidence
from deployval.core.maps import DenseMap
from deployval.core.opencv import cv2
from deployval.tasks import edge_matching, panels
from deployval.tasks.maps import SKETCH_SIDE, MapTask
from deployval.tasks.task import KeyInfo, Scores

MAX_DIST = 0.0075
THRESHOLDS = tuple(step / 100 for step in range(1, 100))


class Edge(MapTask):
    """Its sums are matched, predicted and labeled pixels at each threshold, then at the best."""

    main_key = "metrics/ODS"
    options = ("edge_max_dist", "edge_thresholds")
    keys: ClassVar = {"metrics/best_threshold": KeyInfo(better=None)}
    agreement_meaning = "of the image has the same edge strength, within a tenth"

    @cached_property
    def thresholds(self) -> Array:
        return np.unique(np.array(self.scoring.options.get("edge_thresholds", THRESHOLDS), float))

    def prepare(self) -> None:
        edge_matching.scipy_part("sparse.csgraph")

    def sums(self, prediction: DenseMap, truth: DenseMap) -> Array:
        strengths, labeled = self._edges(prediction, truth)
        radius = self._radius(labeled)
        predicted, matched = edge_matching.match_counts(strengths, labeled, self.thresholds, radius)
        counts = np.stack([matched, predicted, np.full_like(matched, labeled.sum())])
        scores = _f_measures(counts)
        # Where nothing matches at any threshold, the best is that with the fewest false pixels.
        return np.column_stack([counts, counts[:, scores.argmax() if scores.any() else -1]])

    def metrics(self, totals: Array) -> dict[str, float]:
        scores = _f_measures(totals)
        best = scores[:-1].argmax()
        return {
            "metrics/ODS": scores[best],
            "metrics/OIS": scores[-1],
            "metrics/best_threshold": self.thresholds[best],
        }

    def reduce(self, evidence: Evidence) -> Scores:
        if not evidence["sums"][:, 2].any():
            raise DatasetError(
                f"None of the {len(evidence)} edge maps has a valid pixel of at least half its "
                "range, so there is no edge to find. Check edges_dir, masks_dir and edge_invert."
            )
        return super().reduce(evidence)

    def sketch(self, prediction: DenseMap) -> Array:
        """Means over cells, since single pixels would nearly all miss the edges."""
        values = self.values_of(prediction, 1).clip(0, 1)
        return cv2.resize(values, (SKETCH_SIDE,) * 2, interpolation=cv2.INTER_AREA).ravel()

    def alike(self, reference: Array, candidate: Array) -> Array:
        return np.abs(reference - candidate) <= np.maximum(reference, candidate).clip(0.02) / 10

    def panels(self, image: Image, prediction: DenseMap, truth: DenseMap) -> dict[str, Image]:
        strengths, labeled = self._edges(prediction, truth)
        radius = self._radius(labeled)
        # A few thresholds are enough to draw by, and matching at all of them is the slow part.
        cuts = self.thresholds[:: math.ceil(len(self.thresholds) / 7)]
        predicted, matched = edge_matching.match_counts(strengths, labeled, cuts, radius)
        found = strengths >= cuts[(matched / (predicted + labeled.sum() + 1)).argmax()]
        error = image // 3
        error[_widened(labeled & ~_within(radius, found))] = (255, 160, 0)
        error[_widened(found & ~_within(radius, labeled))] = (0, 0, 255)
        return {
            "truth": panels.picture(_widened(labeled), truth.valid),
            "prediction": panels.picture(prediction.values),
            "error": panels.thinned(error),
        }

    def _edges(self, prediction: DenseMap, truth: DenseMap) -> tuple[Array, Array]:
        strengths = edge_matching.thinned(self.values_of(prediction, 1).clip(0, 1))
        labeled = truth.values >= 0.5
        if truth.valid is None:
            return strengths, labeled
        return strengths * truth.valid, labeled & truth.valid

    def _radius(self, labeled: Array) -> float:
        return self.scoring.options.get("edge_max_dist", MAX_DIST) * math.hypot(*labeled.shape)


def _f_measures(counts: Array) -> Array:
    matched, predicted, labeled = counts
    both = predicted + labeled
    return np.divide(2 * matched, both, out=np.ones(both.shape), where=both > 0)


def _within(radius: float, marks: Array) -> Array:
    return cv2.distanceTransform((~marks).view(np.uint8), cv2.DIST_L2, 5) <= radius


def _widened(lines: Array) -> Array:
    """So that a line one pixel wide is still there in a small picture."""
    side = len(lines) // 320 + 1
    return cv2.dilate(lines.view(np.uint8), np.ones((side, side), np.uint8)) > 0


TASK = Edge
