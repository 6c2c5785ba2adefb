"""Keypoints, scored as COCO does, by object keypoint similarity (OKS)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import corners_to_xywh, xywh_to_corners
from deployval.core.errors import DatasetError, OptionError, RecipeError
from deployval.core.evidence import Evidence, Row
from deployval.core.files import read_json
from deployval.core.keypoints import extents
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks.coco.backends import Objects, Protocol, coco_annotations, describe_backend
from deployval.tasks.coco.evaluation import CocoTables, box_detections, box_truths, evaluate
from deployval.tasks.coco.results import Result, by_image, lazy_list, write_results
from deployval.tasks.instances import InstanceTask
from deployval.tasks.matching import past_cap
from deployval.tasks.task import ResultIds, Scores, Scoring

COCO_SIGMAS = (
    np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
)
_SEEN = 0.5  # the confidence from which a predicted keypoint counts as there
_KEY = "metrics/keypoints_"


class PoseResult(Result, gc=False):
    keypoints: list[float]
    bbox: tuple[float, float, float, float] | None = None


class Pose(InstanceTask):
    main_key = f"{_KEY}mAP50-95"
    options = ("oks_sigmas",)
    headline = (main_key, f"{_KEY}mAP50", f"{_KEY}mAP75", f"{_KEY}AR50-95")
    needs = "keypoints"
    always_writes_results = True

    def __init__(self, scoring: Scoring, backend: str = "hotcoco") -> None:
        super().__init__(scoring, backend)
        self.count: int | None = scoring.traits.get("keypoint_count")  # None without labels
        if self.count:
            self.sigmas(self.count)

    @property
    def cap(self) -> int:
        return 20

    def sigmas(self, count: int, unknown: float | None = None) -> Array:
        """`unknown` serves where neither the user nor COCO gives any; by default it is 1/count."""
        stated = self.scoring.options.get("oks_sigmas") or self.scoring.traits.get("kpt_oks_sigmas")
        if not stated:
            return (
                COCO_SIGMAS if count == len(COCO_SIGMAS) else np.full(count, unknown or 1 / count)
            )
        if len(stated) != count:
            raise OptionError(
                f"oks_sigmas holds {len(stated)} values, but there are {count} keypoints. "
                "Give one for each."
            )
        return np.array(stated, np.float64)

    def measure(self, prediction: Instances, truth: InstanceTruth | None, size: Size) -> Row:
        points = prediction.keypoints
        if points is not None and self.count not in (None, points.shape[1]):
            raise RecipeError(
                f"The model gives {points.shape[1]} keypoints for each object, but the dataset "
                f"labels {self.count}. Use the dataset that the model was trained on."
            )
        return super().measure(prediction, truth, size)

    def truth_ignored(self, truth: InstanceTruth) -> Array:
        assert truth.keypoints is not None
        return truth.crowd | ~(truth.keypoints[..., 2] > 0).any(axis=1)

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        if not len(found) or not len(others):
            return np.zeros((len(found), len(others)))
        assert found.keypoints is not None and others.keypoints is not None
        ours, theirs = found.keypoints[:, None].astype(np.float64), others.keypoints
        offsets = ours[..., :2] - theirs[..., :2]
        xywh = corners_to_xywh(others.boxes)
        if isinstance(others, InstanceTruth):
            sigmas = self.sigmas(theirs.shape[1])
            areas, counted = others.areas, theirs[None, :, :, 2] > 0
            # An object without keypoints is missed by how far they fall outside its tripled box.
            bare = ~counted[0].any(axis=1)
            corner, sides = xywh[bare, None, :2], xywh[bare, None, 2:]
            points = ours[..., :2]
            offsets[:, bare] = points - np.clip(points, corner - sides, corner + 2 * sides)
        else:
            # With few keypoints, 1/count would let two models agree on almost anything.
            sigmas = self.sigmas(theirs.shape[1], unknown=COCO_SIGMAS.mean())
            areas, counted = xywh[:, 2] * xywh[:, 3], np.maximum(ours, theirs)[..., 2] >= _SEEN
        counted = counted | ~counted.any(axis=2, keepdims=True)
        errors = (offsets**2).sum(axis=3) / (2 * sigmas) ** 2
        similarity = np.exp(-errors / (areas[:, None] + np.spacing(1)) / 2)
        return (similarity * counted).sum(axis=2) / counted.sum(axis=2)

    def reduce(self, evidence: Evidence) -> Scores:
        tables = self._tables(evidence)
        metrics: dict[str, float] = {}
        for name, mean in (("mAP", tables.mean_ap), ("AR", tables.mean_ar)):
            metrics |= {
                f"{_KEY}{name}50-95": mean(self.cap),
                f"{_KEY}{name}50": mean(self.cap, threshold=0),
                f"{_KEY}{name}75": mean(self.cap, threshold=5),
                f"{_KEY}{name}_M": mean(self.cap, area=1),
                f"{_KEY}{name}_L": mean(self.cap, area=2),
            }
        per_class = self.class_scores(evidence, lambda index: tables.class_values(index, self.cap))
        return Scores(metrics, per_class, describe_backend(self.backend))

    def _tables(self, evidence: Evidence) -> CocoTables:
        boxes = box_detections(evidence)

        def detections(rows: Array) -> Objects:
            # Past the cap nothing is scored. Size ranges go by the extent of the keypoints.
            rows = rows[evidence["under_cap"][rows]]
            points = evidence["keypoints"][rows].astype(np.float64)
            return replace(boxes(rows), keypoints=points, xywh=corners_to_xywh(extents(points)))

        protocol, count = self._protocol(evidence), len(self.scoring.names)
        truths = _truths(evidence)
        return evaluate(self.backend, protocol, count, truths, evidence["classes"], detections)

    def matches(self, overlaps: Array, found: Instances, truth: InstanceTruth) -> dict[str, Array]:
        under_cap = np.ones(len(found), bool)
        under_cap[past_cap(found.classes, self.cap)] = False
        return {**super().matches(overlaps, found, truth), "under_cap": under_cap}

    def _protocol(self, evidence: Evidence) -> Protocol:
        sigmas = self.sigmas(evidence["truth_keypoints"].shape[1]).tolist()
        return Protocol("keypoints", (self.cap,), [i.size for i in evidence.images], sigmas)

    def require(self, method: str, feature: str) -> None:
        super().require(method, feature)
        if method == "merge_mirrored":
            self._mirror_partners()

    def unmirrored(self, mirrored: Instances, size: Size) -> Instances:
        assert mirrored.keypoints is not None
        points, partners = mirrored.keypoints.copy(), self._mirror_partners()
        points[..., 0] = size[1] - points[..., 0]
        if points.shape[1] == len(partners):  # `measure` reports it otherwise
            points = points[:, partners]
        return replace(super().unmirrored(mirrored, size), keypoints=points)

    def _mirror_partners(self) -> list[int]:
        """For each keypoint, the one that takes its place in a mirror."""
        if stated := self.scoring.traits.get("flip_idx"):
            return stated
        names = [str(name).lower() for name in self.scoring.traits.get("keypoint_names", ())]
        sides = {"left": "right", "right": "left"}
        swapped = [re.sub("left|right", lambda side: sides[side[0]], name) for name in names]
        if swapped != names and sorted(swapped) == sorted(set(names)):
            return [names.index(name) for name in swapped]
        raise OptionError(
            "augment needs to know which keypoints swap places in a mirror. "
            "Add `flip_idx` to the dataset's YAML."
        )

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        points = evidence["keypoints"]
        flat = {"keypoints": lazy_list(points.reshape(len(points), 3 * points.shape[1]))}
        write_results(folder / "predictions.json", evidence, categories, flat)

    def write_truth(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        """YOLO labels as a COCO file, against which other tools can score predictions.json."""
        truths, protocol = _truths(evidence), self._protocol(evidence)
        annotations = coco_annotations(truths, protocol)
        for entry, image, index in zip(annotations, truths.images, truths.classes, strict=True):
            entry.update(image_id=evidence.images[image].id, category_id=categories[index])
        document = {
            "info": {},
            "images": [
                dict(id=image.id, file_name=image.name, height=image.size[0], width=image.size[1])
                for image in evidence.images
            ],
            "categories": [
                dict(id=category, name=name)
                for category, name in zip(categories, self.scoring.names, strict=True)
            ],
            "annotations": annotations,
        }
        (folder / "ground_truth_yolo_pose.json").write_bytes(msgspec.json.encode(document))

    def read_results(self, path: Path, ids: ResultIds) -> list[Instances]:
        results = read_json(path, DatasetError, list[PoseResult], strict=False)
        assert self.count is not None
        points = np.ones((len(results), self.count, 3))
        for row, result in enumerate(results):
            width, rest = divmod(len(result.keypoints), self.count)
            if rest or width not in (2, 3):
                raise DatasetError(
                    f"{path}, entry {row + 1}: it has {len(result.keypoints)} keypoint values, "
                    f"but the dataset's {self.count} keypoints need two or three each."
                )
            points[row, :, :width] = np.reshape(result.keypoints, (-1, width))
        boxes = extents(points)
        if boxed := [row for row, result in enumerate(results) if result.bbox]:
            boxes[boxed] = xywh_to_corners(np.array([results[row].bbox for row in boxed]))
        return by_image(path, results, ids, boxes=boxes, keypoints=points)


def _truths(evidence: Evidence) -> Objects:
    return replace(box_truths(evidence), keypoints=evidence["truth_keypoints"])


TASK = Pose
