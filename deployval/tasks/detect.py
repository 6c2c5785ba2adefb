"""Object detection, scored as COCO does."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deployval.core.boxes import corners_to_xywh, xywh_to_corners
from deployval.core.errors import DatasetError
from deployval.core.evidence import Evidence
from deployval.core.files import read_json
from deployval.core.predictions import Instances
from deployval.tasks.best_confidence import pooled_cut
from deployval.tasks.coco.backends import Protocol, describe_backend
from deployval.tasks.coco.evaluation import CocoTables, box_detections, box_truths, evaluate
from deployval.tasks.coco.keys import aliases, caps_for, coco_metrics
from deployval.tasks.coco.results import Result, by_image, lazy_list, write_results
from deployval.tasks.instances import InstanceTask
from deployval.tasks.task import KeyInfo, ResultIds, Scores


class BoxResult(Result, gc=False):
    bbox: tuple[float, float, float, float]


class Detect(InstanceTask):
    main_key = "metrics/mAP50-95"
    options = ("eval_max_det",)
    headline = ("metrics/mAP50-95", "metrics/mAP50", "metrics/mAP75", "metrics/AR100")

    def reduce(self, evidence: Evidence) -> Scores:
        tables = self.box_tables(evidence)
        coco, cut = coco_metrics(tables, self.cap), pooled_cut(evidence)
        metrics = {
            **coco,
            **aliases(coco, ""),
            **aliases(coco, "(B)"),
            "metrics/mAP50(B)": coco["metrics/mAP50"],
            "metrics/mAP50-95(B)": coco["metrics/mAP50-95"],
            "metrics/best_conf": cut.confidence,
            "metrics/best_conf_f1": cut.f1,
            "metrics/best_conf_precision": cut.precision,
            "metrics/best_conf_recall": cut.recall,
        }
        per_class = self.class_scores(evidence, lambda index: tables.class_values(index, self.cap))
        return Scores(metrics, per_class, describe_backend(self.backend))

    def box_tables(self, evidence: Evidence) -> CocoTables:
        protocol = Protocol("bbox", caps_for(self.cap), [image.size for image in evidence.images])
        return evaluate(
            self.backend,
            protocol,
            len(self.scoring.names),
            box_truths(evidence),
            evidence["classes"],
            box_detections(evidence),
        )

    def key_info(self, key: str) -> KeyInfo:
        bare = key.removesuffix("(B)")
        if bare in ("metrics/precision", "metrics/recall"):
            real = self.main_key if bare == "metrics/precision" else "metrics/AR100"
            return KeyInfo(alias_of=real, misnamed=True)
        if key in ("metrics/max_det", "metrics/best_conf"):
            return KeyInfo(better=None)
        return KeyInfo(alias_of=bare if bare != key else None)

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        boxes = {"bbox": lazy_list(corners_to_xywh(evidence["boxes"]))}
        write_results(folder / "predictions.json", evidence, categories, boxes)

    def read_results(self, path: Path, ids: ResultIds) -> list[Instances]:
        results = read_json(path, DatasetError, list[BoxResult], strict=False)
        xywh = np.array([result.bbox for result in results], np.float64).reshape(-1, 4)
        return by_image(path, results, ids, boxes=xywh_to_corners(xywh))


TASK = Detect
