"""Which of two models' confident predictions are the same objects, whatever their order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances
from deployval.tasks.instance_columns import found_in
from deployval.tasks.task import UNDEFINED, Agreement

CONFIDENT = 0.25
# A partner may score this share of the confident one's score, or CONFIDENT if that is less,
# so that a prediction at the border does not count as lost for slipping just below it.
PARTNER_SHARE = 0.8
SAME_OBJECT = 0.5

Overlaps = Callable[[Instances, Instances, Size], Array]


def instance_agreement(reference: Evidence, candidate: Evidence, overlaps: Overlaps) -> Agreement:
    counts = np.zeros((len(reference), 3), np.int64)
    matched_overlaps, matched_scores = [np.zeros(0)], [np.zeros((0, 2))]
    for place, image in enumerate(reference.images):
        ours, theirs = (found_in(evidence.row(place)) for evidence in (reference, candidate))
        ours, theirs = (f.take(f.scores >= CONFIDENT * PARTNER_SHARE) for f in (ours, theirs))
        table = overlaps(ours, theirs, image.size) * may_pair(ours, theirs)
        rows, columns = greedy_pairs(table, SAME_OBJECT)
        lost = np.delete(ours.scores, rows) >= CONFIDENT
        new = np.delete(theirs.scores, columns) >= CONFIDENT
        counts[place] = len(rows), lost.sum(), new.sum()
        matched_overlaps.append(table[rows, columns])
        matched_scores.append(np.stack([ours.scores[rows], theirs.scores[columns]], axis=1))
    figures = _figures(counts, np.concatenate(matched_overlaps), np.concatenate(matched_scores))
    return Agreement(counts[:, 0], counts.sum(axis=1), "of confident predictions agree", figures)


def greedy_pairs(overlaps: Array, least: float) -> tuple[Array, Array]:
    """Rows and columns paired one to one, by falling overlap."""
    rows, columns = np.nonzero(overlaps >= least)
    order = np.argsort(-overlaps[rows, columns], kind="stable")
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in partners and column not in taken:
            partners[row] = column
            taken.add(column)
    return np.array(list(partners), np.intp), np.array(list(partners.values()), np.intp)


def may_pair(ours: Instances, theirs: Instances) -> Array:
    higher = np.maximum(ours.scores[:, None], theirs.scores)
    lower = np.minimum(ours.scores[:, None], theirs.scores)
    close = lower >= np.minimum(higher * PARTNER_SHARE, CONFIDENT)
    return (ours.classes[:, None] == theirs.classes) & (higher >= CONFIDENT) & close


def _figures(counts: Array, overlaps: Array, scores: Array) -> dict[str, float]:
    total = max(int(counts.sum()), 1)
    matched, lost, new = (float(count / total) for count in counts.sum(axis=0))
    figures = {"predictions": float(counts.sum()), "matched": matched, "lost": lost, "new": new}
    if not len(overlaps):
        return {**figures, "box_drift": UNDEFINED, "score_drift": UNDEFINED}
    return {
        **figures,
        "box_drift": max(float(1 - overlaps.mean()), 0.0),
        "score_drift": float(np.abs(scores[:, 1] - scores[:, 0]).mean()),
    }
