"""COCO's AP and AR for each class, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array
from deployval.core.boxes import corners_to_xywh
from deployval.core.evidence import Evidence
from deployval.tasks.coco.backends import Objects, Protocol, accumulate
from deployval.tasks.task import UNDEFINED

# Classes are scored independently, so a scorer is given a few at a time.
_DETECTIONS_AT_ONCE = 150_000
_CLASSES_AT_ONCE = 100


@dataclass(frozen=True)
class CocoTables:
    """Thresholds x classes x size ranges x caps; NaN where there is no truth."""

    ap: Array
    ar: Array
    caps: tuple[int, ...]

    def mean_ap(self, cap: int, *, area: int = 0, threshold: int | slice = slice(None)) -> float:
        return defined_mean(self.ap[threshold, :, area, self.caps.index(cap)])

    def mean_ar(self, cap: int, *, area: int = 0, threshold: int | slice = slice(None)) -> float:
        return defined_mean(self.ar[threshold, :, area, self.caps.index(cap)])

    def class_values(self, index: int, cap: int) -> dict[str, float]:
        ap, ar = (table[:, index, 0, self.caps.index(cap)] for table in (self.ap, self.ar))
        return {"AP": defined_mean(ap), "AP50": defined_mean(ap[:1]), "AR": defined_mean(ar)}


def defined_mean(values: Array) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else UNDEFINED


def box_truths(evidence: Evidence) -> Objects:
    return Objects(
        evidence.owners("truth_classes"),
        evidence["truth_classes"],
        corners_to_xywh(evidence["truth_boxes"]),
        areas=evidence["truth_areas"],
        crowd=evidence["truth_crowd"],
    )


def box_detections(evidence: Evidence) -> Callable[[Array], Objects]:
    owners = evidence.owners("classes")
    return lambda rows: Objects(
        owners[rows],
        evidence["classes"][rows],
        corners_to_xywh(evidence["boxes"][rows]),
        scores=evidence["scores"][rows].astype(np.float64),
    )


def evaluate(
    backend: str,
    protocol: Protocol,
    class_count: int,
    truths: Objects,
    detection_classes: Array,
    detections: Callable[[Array], Objects],
) -> CocoTables:
    """`detections` gives the detections at some rows, so that only a part is ever converted."""
    ranges = 3 if protocol.iou_type == "keypoints" else 4
    ap, ar = np.full((2, 10, class_count, ranges, len(protocol.caps)), np.nan)
    counts = np.bincount(detection_classes, minlength=class_count)
    for group in _groups(np.unique(truths.classes), counts):
        member = np.zeros(class_count, bool)
        member[group] = True
        found = detections(np.flatnonzero(member[detection_classes]))
        labeled = truths.take(member[truths.classes])
        precision, recall = accumulate(backend, labeled, found, protocol)
        ap[:, group] = np.where(recall < 0, np.nan, precision.mean(axis=1))
        ar[:, group] = np.where(recall < 0, np.nan, recall)
    return CocoTables(ap, ar, protocol.caps)


def _groups(classes: Array, counts: Array) -> Iterator[list[int]]:
    group: list[int] = []
    for index in classes.tolist():
        crowded = counts[group].sum() + counts[index] > _DETECTIONS_AT_ONCE
        if group and (crowded or len(group) == _CLASSES_AT_ONCE):
            yield group
            group = []
        group.append(index)
    if group:
        yield group
