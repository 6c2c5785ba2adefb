"""The score cut with the highest F1, from the matches at the lowest IoU threshold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence


@dataclass(frozen=True)
class Cut:
    confidence: float = 0.0
    f1: float = 0.0
    precision: float = 0.0
    recall: float = 0.0


def best_cut(scores: Array, is_hit: Array, truths: int) -> Cut:
    """Equal scores stay together, and of equal F1s the higher cut wins."""
    # F1 only rises at a hit, so only the hits' scores are tried.
    hit_scores = np.sort(scores[is_hit])
    if not len(hit_scores):
        return Cut()
    cuts = np.unique(hit_scores)[::-1]
    hits = len(hit_scores) - np.searchsorted(hit_scores, cuts)
    kept = len(scores) - np.searchsorted(np.sort(scores), cuts)
    f1 = 2 * hits / (kept + truths)
    best = int(f1.argmax())
    precision, recall = hits[best] / kept[best], hits[best] / truths
    return Cut(float(cuts[best]), float(f1[best]), float(precision), float(recall))


def pooled_cut(evidence: Evidence) -> Cut:
    counted = evidence["ignored"] & 1 == 0
    is_hit = evidence["hits"][counted] & 1 == 1
    return best_cut(evidence["scores"][counted], is_hit, int((~evidence["truth_ignored"]).sum()))


def class_cuts(evidence: Evidence, truths: Array) -> list[Cut]:
    """For each class, given how many truths it has."""
    rows = np.flatnonzero(evidence["ignored"] & 1 == 0)
    rows = rows[np.argsort(evidence["classes"][rows], kind="stable")]
    shares = np.split(rows, np.searchsorted(evidence["classes"][rows], np.arange(1, len(truths))))
    return [
        best_cut(evidence["scores"][share], evidence["hits"][share] & 1 == 1, int(count))
        for share, count in zip(shares, truths, strict=True)
    ]


def recall_at(evidence: Evidence, confidence: float) -> float:
    found = (evidence["hits"] & 1 == 1) & (evidence["scores"] >= confidence)
    return float(found.sum() / max((~evidence["truth_ignored"]).sum(), 1))
