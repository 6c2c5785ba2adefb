"""FOMO's own keys: points and labels as cells of the model's grid, at the best decoding."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence, Row
from deployval.core.grids import Grid
from deployval.core.maps import softmax
from deployval.core.truths import InstanceTruth
from deployval.tasks.maps import ratio
from deployval.tasks.task import KeyInfo

GRID_KEYS = {
    "metrics/val_loss": KeyInfo("lower", "error", resolution=1e-3),
    "metrics/grid_mean_distance": KeyInfo("lower", "error", resolution=0.01),
    **{f"metrics/grid_{count}": KeyInfo(better=None) for count in ("TP", "FP", "FN")},
    **{f"decode/{setting}": KeyInfo(better=None) for setting in ("threshold", "nms_radius")},
}

_CONFIDENCES = (0.25, 0.35, 0.5, 0.65, 0.8, 0.9)
_RADII = (1, 2)
_REACH = 1.5  # cells
_OTHER_CLASS = 1e9
_OBJECT_WEIGHT = 100  # in the loss, against an empty cell's 1

Solver = Callable[[Array], tuple[Array, Array]]


def grid_columns(grid: Grid, truth: InstanceTruth, solve: Solver) -> Row:
    """`grid_counts`: for each confidence and radius, the matches, their distance, and the found
    and labeled points. `grid_loss`: the weighted sum of the cells' losses, and of their weights."""
    labels, chances = _cell_labels(grid, truth), softmax(grid.logits.astype(np.float64))
    labeled = np.nonzero(labels >= 0)
    counts = np.zeros((len(_CONFIDENCES), len(_RADII), 4))
    for place, radius in enumerate(_RADII):
        rows, columns = grid.peaks(_CONFIDENCES[0], radius)
        of_peaks = chances[1:, rows, columns]
        classes = grid.classes[of_peaks.argmax(axis=0)]
        apart = np.sqrt((rows[:, None] - labeled[0]) ** 2 + (columns[:, None] - labeled[1]) ** 2)
        apart[classes[:, None] != labels[labeled]] = _OTHER_CLASS
        counts[:, place] = _counts(apart[classes >= 0], of_peaks.max(axis=0)[classes >= 0], solve)
    return {"grid_counts": counts[None], "grid_loss": _loss(chances, grid.classes, labels)[None]}


def grid_metrics(evidence: Evidence) -> dict[str, float]:
    """Nothing, unless every image came with its grid."""
    if not evidence.count("grid_counts").all():
        return {}
    totals = evidence["grid_counts"].sum(axis=0).reshape(-1, 4)
    scores = 2 * totals[:, 0] / np.maximum(totals[:, 2] + totals[:, 3], 1)
    best = int(scores.argmax())
    hits, distance, found, labeled = totals[best].tolist()
    confidence, radius = list(product(_CONFIDENCES, _RADII))[best]
    return {
        "metrics/val_loss": ratio(*evidence["grid_loss"].sum(axis=0)),
        "metrics/grid_F1": float(scores[best]),
        "metrics/grid_precision": hits / max(found, 1),
        "metrics/grid_recall": hits / max(labeled, 1),
        "metrics/grid_mean_distance": ratio(distance, hits),
        "metrics/grid_TP": hits,
        "metrics/grid_FP": found - hits,
        "metrics/grid_FN": labeled - hits,
        "decode/threshold": confidence,
        "decode/nms_radius": float(radius),
    }


def _cell_labels(grid: Grid, truth: InstanceTruth) -> Array:
    """The class of the last object whose center lies in each cell, or -1."""
    labels = np.full(grid.logits.shape[1:], -1)
    centers = (truth.boxes[:, :2] + truth.boxes[:, 2:]) / 2
    # A center on a border is the next cell's, however it was rounded.
    cells = ((centers - grid.origin) / grid.cell + 1e-6).astype(np.intp)
    columns, rows = cells.clip(0, np.subtract(labels.shape[::-1], 1)).T
    labels[rows, columns] = truth.classes
    return labels


def _counts(apart: Array, scores: Array, solve: Solver) -> list[tuple[float, ...]]:
    """At each confidence. A higher one only cuts the list of peaks short."""
    lengths = (scores[:, None] > _CONFIDENCES).sum(axis=0).tolist()
    counts: dict[int, tuple[float, ...]] = {}
    for length in set(lengths):
        near = [gap for gap in apart[solve(apart[:length])].tolist() if gap <= _REACH]
        counts[length] = len(near), sum(near), length, apart.shape[1]
    return [counts[length] for length in lengths]


def _loss(chances: Array, classes: Array, labels: Array) -> Array:
    """Cross-entropy, in which a class that is not scored counts as background."""
    right = (chances * (np.append(-1, classes)[:, None, None] == labels)).sum(axis=0)
    weights = np.where(labels >= 0, _OBJECT_WEIGHT, 1)
    losses = -np.log(np.maximum(right, np.finfo(np.float64).tiny))
    return np.array([(weights * losses).sum(), weights.sum()])
