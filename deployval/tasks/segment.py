"""Instance segmentation, scored as COCO does, on masks of the image's own size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deployval.core import masks
from deployval.core.arrays import Array, Size
from deployval.core.boxes import corners_to_xywh, xywh_to_corners
from deployval.core.errors import DatasetError
from deployval.core.evidence import Evidence, Row, unpack_bytes
from deployval.core.files import read_json
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks.coco.backends import Objects, Protocol, describe_backend
from deployval.tasks.coco.evaluation import CocoTables, box_detections, box_truths, evaluate
from deployval.tasks.coco.keys import aliases, caps_for, coco_metrics
from deployval.tasks.coco.results import Result, by_image, images_of, lazy_list, write_results
from deployval.tasks.detect import Detect
from deployval.tasks.instances import crowd_of
from deployval.tasks.task import KeyInfo, ResultIds, Scores


class Rle(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


class MaskResult(Result, gc=False):
    segmentation: Rle | list[list[float]]
    bbox: list[float] | None = None


class Segment(Detect):
    """Adds to the evidence `mask_areas`, and `matchable`: whether a mask is near enough to a
    truth to match it under any threshold or size range."""

    needs = "masks"
    headline = ("metrics/mAP50-95", "metrics/mAP50", "metrics/mAP75", "metrics/mAP50-95(B)")

    def overlaps(self, found: Instances, others: Instances | InstanceTruth, size: Size) -> Array:
        assert found.masks is not None and others.masks is not None
        table, crowd = np.zeros((len(found), len(others))), crowd_of(others)
        for shared in np.intersect1d(found.classes, others.classes):
            rows, columns = found.classes == shared, others.classes == shared
            pairs = masks.mask_iou(found.masks[rows], others.masks[columns], size, crowd[columns])
            table[np.ix_(rows, columns)] = pairs
        return table

    def measure(self, prediction: Instances, truth: InstanceTruth | None, size: Size) -> Row:
        row = super().measure(prediction, truth, size)
        assert prediction.masks is not None
        return {**row, "mask_areas": masks.mask_areas(prediction.masks, size)}

    def matches(self, overlaps: Array, found: Instances, truth: InstanceTruth) -> dict[str, Array]:
        matchable = (overlaps >= self.thresholds[0]).any(axis=1)
        return {**super().matches(overlaps, found, truth), "matchable": matchable}

    def reduce(self, evidence: Evidence) -> Scores:
        tables = {"(B)": self.box_tables(evidence), "(M)": self.mask_tables(evidence)}
        metrics = coco_metrics(tables["(M)"], self.cap)
        for suffix, table in tables.items():
            coco = coco_metrics(table, self.cap)
            metrics |= aliases(coco, suffix)
            metrics |= {key + suffix: coco[key] for key in ("metrics/mAP50", "metrics/mAP50-95")}

        def values(index: int) -> dict[str, float]:
            boxes, shapes = (table.class_values(index, self.cap) for table in tables.values())
            return {**shapes, "AP(B)": boxes["AP"], "AR(B)": boxes["AR"]}

        return Scores(metrics, self.class_scores(evidence, values), describe_backend(self.backend))

    def mask_tables(self, evidence: Evidence) -> CocoTables:
        sizes = [image.size for image in evidence.images]
        blanks = {size: masks.blank_rle(size) for size in set(sizes)}
        blank_of = masks.object_column([blanks[size] for size in sizes])
        boxes, content = box_detections(evidence), evidence["masks"]
        ends = np.cumsum(evidence["masks_lengths"], dtype=np.int64)
        starts = ends - evidence["masks_lengths"]

        def detections(rows: Array) -> Objects:
            # Of a mask that can match nothing, a scorer needs only the area.
            found, matchable = boxes(rows), evidence["matchable"][rows]
            rles = blank_of[found.images]
            whole = [content[starts[row] : ends[row]].tobytes() for row in rows[matchable]]
            rles[matchable] = masks.object_column(whole)
            return replace(found, masks=rles, areas=evidence["mask_areas"][rows].astype(np.float64))

        truths = replace(box_truths(evidence), masks=unpack_bytes("truth_masks", evidence.columns))
        protocol = Protocol("segm", caps_for(self.cap), sizes)
        count = len(self.scoring.names)
        return evaluate(self.backend, protocol, count, truths, evidence["classes"], detections)

    def key_info(self, key: str) -> KeyInfo:
        if key == "metrics/precision(B)":
            return KeyInfo(alias_of="metrics/mAP50-95(B)", misnamed=True)
        if key.endswith("(B)"):
            return KeyInfo(misnamed=key == "metrics/recall(B)")
        return super().key_info(key.replace("(M)", "(B)"))

    def unmirrored(self, mirrored: Instances, size: Size) -> Instances:
        assert mirrored.masks is not None
        rles = masks.mirrored_rles(mirrored.masks, size)
        return replace(super().unmirrored(mirrored, size), masks=rles)

    def write_results(self, evidence: Evidence, categories: Sequence[int], folder: Path) -> None:
        xywh = corners_to_xywh(evidence["boxes"])
        boxes = {"bbox": lazy_list(xywh)}
        write_results(folder / "predictions_bbox.json", evidence, categories, boxes)
        fields = {
            "bbox": lazy_list(xywh),
            "segmentation": _segmentations(evidence),
            "area": lazy_list(evidence["mask_areas"]),
        }
        write_results(folder / "predictions_masks.json", evidence, categories, fields)

    def read_results(self, path: Path, ids: ResultIds) -> list[Instances]:
        results = read_json(path, DatasetError, list[MaskResult], strict=False)
        sizes, images = list(ids.images.values()), images_of(path, results, ids)
        rles, xywh = np.empty(len(results), object), np.zeros((len(results), 4))
        for row, (result, image) in enumerate(zip(results, images.tolist(), strict=True)):
            try:
                rles[row] = _checked_rle(result.segmentation, sizes[image])
                xywh[row] = _box_of(result, rles[row : row + 1], sizes[image])
            except ValueError as fault:
                raise DatasetError(f"{path}, entry {row + 1}: {fault}.") from None
        return by_image(path, results, ids, boxes=xywh_to_corners(xywh), masks=rles)


def _segmentations(evidence: Evidence) -> Iterator[dict[str, Any]]:
    for place, image in enumerate(evidence.images):
        for rle in unpack_bytes("masks", evidence.row(place)):
            yield {"size": image.size, "counts": rle.decode()}


def _checked_rle(outline: Rle | list[list[float]], size: Size) -> bytes:
    height, width = size
    if not isinstance(outline, Rle):
        if any(len(ring) < 6 or len(ring) % 2 for ring in outline):
            raise ValueError("a polygon needs an x and a y for each of three or more points")
        # Filling takes memory for every pixel along an edge, inside the image or not.
        if not all(abs(value) <= 10 * max(size) for ring in outline for value in ring):
            raise ValueError(f"its polygon reaches far outside the {width}x{height} image")
        return masks.polygons_to_rle(outline, size) if outline else masks.blank_rle(size)
    if outline.size != (height, width):
        raise ValueError(
            f"its mask is {outline.size[1]}x{outline.size[0]}, but the image is {width}x{height}. "
            "Masks are scored at the image's own size"
        )
    counts = outline.counts
    runs = masks.rle_to_runs(counts.encode()).tolist() if isinstance(counts, str) else counts
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError(f"its mask's runs do not add up to {width}x{height} pixels")
    return counts.encode() if isinstance(counts, str) else masks.runs_to_rle(counts, size)


def _box_of(result: MaskResult, rle: Array, size: Size) -> Sequence[float]:
    if result.bbox and len(result.bbox) != 4:
        raise ValueError("its bbox is not x, y, width and height")
    return result.bbox or masks.mask_boxes(rle, size)[0]


TASK = Segment
