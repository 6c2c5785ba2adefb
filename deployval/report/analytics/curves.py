"""Precision, recall and F1 along the ranking of predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deployval.core.arrays import Array

RECALLS = np.linspace(0, 1, 101)


class Curves(NamedTuple):
    """Precision, recall and F1 are classes x confidences."""

    confidence: Array
    precision: Array
    recall: Array
    f1: Array
    classes: Array  # those that have labels


@dataclass(frozen=True)
class Ranking:
    """All counted predictions of a dataset, in any order."""

    scores: Array
    classes: Array
    is_hit: Array
    truths: Array  # for each class, how many labels it has

    def pooled(self) -> Ranking:
        one_class = np.zeros_like(self.classes)
        return Ranking(self.scores, one_class, self.is_hit, self.truths.sum(keepdims=True))

    def curves(self, points: int = 1000) -> Curves:
        """Linear between scores; above a class's best score, precision is 1 and recall 0."""
        confidence, steps = np.linspace(0, 1, points), self._steps()
        precision, recall = np.ones((len(steps), points)), np.zeros((len(steps), points))
        for row, (scores, precisions, recalls) in enumerate(steps):
            if len(scores):
                precision[row] = np.interp(-confidence, -scores, precisions, left=1)
                recall[row] = np.interp(-confidence, -scores, recalls, left=0)
        f1 = 2 * precision * recall / np.maximum(precision + recall, np.finfo(float).tiny)
        return Curves(confidence, precision, recall, f1, np.flatnonzero(self.truths))

    def precision_by_recall(self) -> Array:
        """Labeled classes x RECALLS: COCO's curves, whose mean is the AP."""
        steps = self._steps()
        table = np.zeros((len(steps), len(RECALLS)))
        for row, (_, precisions, recalls) in enumerate(steps):
            envelope = np.maximum.accumulate(precisions[::-1])[::-1]
            table[row] = np.append(envelope, 0)[np.searchsorted(recalls, RECALLS)]
        return table

    def _steps(self) -> list[tuple[Array, Array, Array]]:
        """For each labeled class: its falling scores, and the precision and recall at each."""
        order = np.lexsort((-self.scores, self.classes))
        edges = np.searchsorted(self.classes[order], np.arange(len(self.truths) + 1))
        steps = []
        for index in np.flatnonzero(self.truths):
            rows = order[edges[index] : edges[index + 1]]
            hits = np.cumsum(self.is_hit[rows])
            kept = np.arange(1, len(rows) + 1)
            steps.append((self.scores[rows].astype(float), hits / kept, hits / self.truths[index]))
        return steps
