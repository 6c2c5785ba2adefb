"""Oriented boxes, scored by the exact IoU of rotated rectangles."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import corners_to_xywh
from deployval.core.errors import DatasetError, OptionError
from deployval.core.evidence import Evidence
from deployval.core.files import read_json
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.core.rotated import enclosing_rectangle, rotated_iou, suppress_rotated, upright_boxes
from deployval.core.truths import InstanceTruth
from deployval.tasks.coco.evaluation import defined_mean
from deployval.tasks.coco.results import Result, by_image, lazy_list, write_results
from deployval.tasks.instances import InstanceTask, crowd_of
from deployval.tasks.matching import COCO_THRESHOLDS, match_nearest
from deployval.tasks.task import KeyInfo, ResultIds, Scores, Scoring
from deployval.tasks.weighted_ap import WeightedAP

MOST_THRESHOLDS = 64  # one bit each
_COPIED = ("precision", "recall", "mAP50", "mAP50-95")
_THRESHOLD_OF = {"precision": 0.5, "recall": 0.5, "mAP50": 0.5, "mAP75": 0.75}


class RotatedResult(Result, gc=False):
    obb: list[float] | None = None
    rbox: list[float] | None = None  # as Ultralytics names it


class OrientedBoxes(InstanceTask):
    main_key = "metrics/mAP50-95"
    options = ("iou_thresholds",)
    needs = "rotated"

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        super().__init__(scoring, backend)
        self.thresholds = np.unique(scoring.options.get("iou_thresholds", COCO_THRESHOLDS))
        if len(self.thresholds) > MOST_THRESHOLDS:
            raise OptionError(
                f"iou_thresholds holds {len(self.thresholds)} values; "
                f"the limit is {MOST_THRESHOLDS}."
            )

    @property
    def cap(self) -> int:
        return sys.maxsize

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        assert found.rotated is not None and others.rotated is not None
        same_class = found.classes[:, None] == others.classes
        return rotated_iou(found.rotated, others.rotated, same_class, crowd_of(others))

    def match(self, overlaps: Array, truth: InstanceTruth) -> tuple[Array, Array]:
        # Rounded, so that a rectangle reaches a threshold of 1 against itself.
        return match_nearest(overlaps.round(12), truth.crowd, self.thresholds)

    def weighted_ap(self, evidence: Evidence) -> WeightedAP:
        # LibreYOLO's recalls are single precision, which decides whether 9 of 10 reaches 0.9.
        return WeightedAP(evidence, len(self.scoring.names), len(self.thresholds), np.float32)

    def reduce(self, evidence: Evidence) -> Scores:
        ap = self.weighted_ap(evidence)(np.ones(len(evidence)))
        truths = self.truth_counts(evidence)
        nothing = np.where(truths > 0, 0.0, np.nan)
        half, strict = self._level(0.5), self._level(0.75)
        precision, recall = (nothing, nothing) if half is None else self._rates(evidence, half)
        by_class = {
            "precision": precision,
            "recall": recall,
            "mAP50": nothing if half is None else ap[half],
            "mAP75": nothing if strict is None else ap[strict],
            "mAP50-95": ap.mean(axis=0),
        }
        metrics = {f"metrics/{name}": defined_mean(values) for name, values in by_class.items()}
        metrics |= {f"metrics/{name}(OBB)": metrics[f"metrics/{name}"] for name in _COPIED}
        shown = {"AP": "mAP50-95"}
        if half is not None:
            shown |= {"AP50": "mAP50", "precision": "precision", "recall": "recall"}

        def values(index: int) -> dict[str, float]:
            return {label: float(by_class[name][index]) for label, name in shown.items()}

        return Scores(metrics, self.class_scores(evidence, values))

    def _level(self, threshold: float) -> int | None:
        levels = np.flatnonzero(np.abs(self.thresholds - threshold) < 1e-6)
        return int(levels[0]) if len(levels) else None

    def _rates(self, evidence: Evidence, level: int) -> tuple[Array, Array]:
        """Each class's precision and recall over all its predictions; NaN without labels."""
        truths, classes = self.truth_counts(evidence), evidence["classes"]
        hits = np.bincount(classes[evidence["hits"] >> level & 1 == 1], minlength=len(truths))
        counted = np.bincount(classes[evidence["ignored"] >> level & 1 == 0], minlength=len(truths))
        hits = np.where(truths > 0, hits, np.nan)
        return hits / np.maximum(counted, 1), hits / np.maximum(truths, 1)

    def key_info(self, key: str) -> KeyInfo:
        bare = key.removesuffix("(OBB)")
        threshold = _THRESHOLD_OF.get(bare.removeprefix("metrics/"))
        measured = threshold is None or self._level(threshold) is not None
        return KeyInfo("higher" if measured else None, alias_of=bare if bare != key else None)

    def unmirrored(self, mirrored: Instances, size: Size) -> Instances:
        assert mirrored.rotated is not None
        rotated = mirrored.rotated.copy()
        rotated[:, 0], rotated[:, 4] = size[1] - rotated[:, 0], -rotated[:, 4]
        return replace(super().unmirrored(mirrored, size), rotated=rotated)

    def survivors(self, found: Instances, limits: Limits) -> Array:
        assert found.rotated is not None
        groups = limits.groups_of(found.classes)
        return suppress_rotated(found.rotated, groups, limits.iou, limits.max_det)

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        fields = {
            "obb": lazy_list(evidence["rotated"]),
            "bbox": lazy_list(corners_to_xywh(evidence["boxes"])),
        }
        write_results(folder / "predictions.json", evidence, categories, fields)

    def read_results(self, path: Path, ids: ResultIds) -> list[Instances]:
        results = read_json(path, DatasetError, list[RotatedResult], strict=False)
        rotated = np.zeros((len(results), 5))
        for row, result in enumerate(results):
            values = result.obb or result.rbox or []
            if len(values) == 8:
                rotated[row] = enclosing_rectangle(np.array(values))
            elif len(values) == 5 and min(values[2:4]) >= 0:
                rotated[row] = values
            else:
                raise DatasetError(
                    f"{path}, entry {row + 1}: `obb` must hold cx, cy, w, h and radians, or the "
                    f"8 values of the corners; it holds {values or 'nothing'}."
                )
        return by_image(path, results, ids, boxes=upright_boxes(rotated), rotated=rotated)


TASK = OrientedBoxes
