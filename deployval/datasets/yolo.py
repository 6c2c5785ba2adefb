"""YOLO datasets: a text file of rows for each image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import centers_to_corners
from deployval.core.errors import DatasetError, abridged
from deployval.core.masks import object_column, polygons_to_rle
from deployval.core.rotated import enclosing_rectangle
from deployval.core.truths import InstanceTruth
from deployval.datasets import name_files, paths, shapes, yolo_rows
from deployval.datasets.columns import LabelColumns, NoLabelsError, Ragged, box_areas
from deployval.datasets.config import DatasetConfig
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.yolo_rows import RowForm, YoloRows

MAX_KEYPOINTS = 10_000


@dataclass(frozen=True, kw_only=True)
class BoxLabels(LabelColumns):
    """Coordinates are shares of the image's width and height until `truth` scales them."""

    boxes: Array

    def truth(self, index: int, size: Size) -> InstanceTruth:
        rows, scale = self._rows(index), np.array(size[::-1], np.float64)
        boxes = self.boxes[rows] * np.array(size[::-1] * 2, np.float64)
        columns = {"areas": box_areas(boxes), **self._details(rows, scale)}
        return InstanceTruth(boxes, self.classes[rows], crowd=np.zeros(len(rows), bool), **columns)

    def _details(self, rows: Array, scale: Array) -> dict[str, Any]:
        return {}

    def _geometry(self) -> Iterable[Array | None]:
        return (self.boxes,)


@dataclass(frozen=True, kw_only=True)
class PoseLabels(BoxLabels):
    keypoints: Array

    def _details(self, rows: Array, scale: Array) -> dict[str, Any]:
        return {"keypoints": self.keypoints[rows] * (*scale, 1)}

    def _geometry(self) -> Iterable[Array | None]:
        return self.boxes, self.keypoints


@dataclass(frozen=True, kw_only=True)
class PolygonLabels(BoxLabels):
    outlines: Ragged

    def _details(self, rows: Array, scale: Array) -> dict[str, Any]:
        size = (int(scale[1]), int(scale[0]))
        rings = [ring.ravel().tolist() for ring in self._rings(rows, scale)]
        return {"masks": object_column([polygons_to_rle([ring], size) for ring in rings])}

    def _rings(self, rows: Array, scale: Array) -> list[Array]:
        return [self.outlines[row].reshape(-1, 2).clip(0, 1) * scale for row in rows]

    def _geometry(self) -> Iterable[Array | None]:
        return self.outlines.values, self.outlines.starts


@dataclass(frozen=True, kw_only=True)
class RotatedLabels(PolygonLabels):
    def _details(self, rows: Array, scale: Array) -> dict[str, Any]:
        rectangles = [enclosing_rectangle(ring) for ring in self._rings(rows, scale)]
        rotated = np.array(rectangles, np.float64).reshape(-1, 5)
        return {"rotated": rotated, "areas": rotated[:, 2] * rotated[:, 3]}


_OUTLINED = {
    "segment": (yolo_rows.POLYGON, PolygonLabels),
    "obb": (yolo_rows.CORNERS, RotatedLabels),
}


def read_yolo(
    source: Path, images: Sequence[Path], config: DatasetConfig | None, request: DatasetRequest
) -> Dataset:
    files, folders = yolo_rows.find_label_files(images)
    if not any(files) and config and request.images is not None:  # only the pictures have moved
        stated = dict(config.relocated_images(request))
        files, folders = yolo_rows.find_label_files([stated.get(i, i) for i in images])
    if not any(files):
        raise NoLabelsError(
            f"None of the {len(images)} images of {source} has a label file. Expected, for "
            f"example, {images[0].stem}.txt in one of: {abridged(folders, 6)}."
        )
    names, names_file = _names(source, config, folders)
    form = _row_form(request.task, config, source)
    rows, problems, notes = yolo_rows.read_rows(files, len(names), form)
    if names_file:
        name_files.require_one_numbering(names_file, rows.classes)
    boxes = _boxes(rows, form)
    kept = _can_be_found(rows, boxes, request.task)
    notes["rows without area, left out"] = int((~kept).sum())
    notes["label files without an image in this split"] = _count_unused(files, folders)
    if not kept.any() and not problems:
        raise NoLabelsError(f"The label files in {abridged(folders, 6)} hold no object.")
    common = {"boxes": boxes[kept], "missing_files": files.count(None), "notes": +notes}
    labels = _labels(rows.where(kept), request.task, form, common)
    root, entries = paths.numbered_entries(images)
    problems = paths.missing_images(entries) + problems
    traits = pose_traits(config, form.keypoints[0]) if config and form.keypoints else {}
    ids = tuple(range(len(names)))
    return Dataset(source, "yolo", root, entries, labels, names, ids, traits, tuple(problems))


def pose_traits(config: DatasetConfig, count: int) -> dict[str, Any]:
    """What a YAML says about its `count` keypoints."""
    names = config.values.get("kpt_names") or config.values.get("keypoints")
    if isinstance(names, dict):  # given for each class
        names = next(iter(names.values()))
    sigmas = config.numbers("kpt_oks_sigmas") or config.numbers("oks_sigmas")
    flips = config.numbers("flip_idx")
    if sigmas and (len(sigmas) != count or min(sigmas) <= 0):
        raise DatasetError(
            f"{config.file}: `kpt_oks_sigmas` must hold {count} positive numbers, one for each "
            f"keypoint; it holds {len(sigmas)} ({abridged(sigmas)})."
        )
    if flips and sorted(flips) != list(range(count)):
        raise DatasetError(f"{config.file}: `flip_idx` must hold each of 0 to {count - 1} once.")
    traits = {
        "keypoint_count": count,
        "keypoint_names": names if isinstance(names, list) and len(names) == count else None,
        "kpt_oks_sigmas": sigmas,
        "flip_idx": flips and [int(index) for index in flips],
    }
    return {key: value for key, value in traits.items() if value}


def _row_form(task: str, config: DatasetConfig | None, source: Path) -> RowForm:
    shape = _keypoint_shape(config) if config else None
    if task == "pose":
        if not shape:
            raise DatasetError(
                f"{source} gives no `kpt_shape`, which pose labels need: a dataset YAML with, "
                "for example, `kpt_shape: [17, 3]` for 17 keypoints of x, y and visibility."
            )
        return yolo_rows.pose_form(shape)
    form = _OUTLINED[task][0] if task in _OUTLINED else yolo_rows.BOX_OR_POLYGON
    if not shape:
        return form
    is_pose = yolo_rows.pose_form(shape).fits  # such a row could pass for a polygon
    expected = f"{form.expected}, without the keypoints that `kpt_shape` declares"
    return RowForm(lambda counts: form.fits(counts) & ~is_pose(counts), expected)


def _keypoint_shape(config: DatasetConfig) -> tuple[int, int] | None:
    shape = config.numbers("kpt_shape")
    if not shape:
        return None
    if (
        len(shape) != 2
        or shape[0] % 1
        or not 0 < shape[0] <= MAX_KEYPOINTS
        or shape[1] not in (2, 3)
    ):
        raise DatasetError(
            f"{config.file}: `kpt_shape` is [{abridged(f'{n:g}' for n in shape)}]; "
            "expected the number of keypoints and then 2 or 3, such as [17, 3]."
        )
    return int(shape[0]), int(shape[1])


def _names(
    source: Path, config: DatasetConfig | None, label_folders: Sequence[Path]
) -> tuple[tuple[str, ...], Path | None]:
    """The class names, and their file if nothing but its lines numbers them."""
    if config and (names := config.names()):
        return names, None if config.values.get("nc") else config.names_file()
    root = source if source.is_dir() else source.parent
    if file := name_files.find(root, label_folders[0], label_folders[0].parent):
        return name_files.read_names(file), file
    raise DatasetError(
        f"{source} does not name its classes. List them in a dataset YAML under `names`, "
        "or in a classes.txt beside the labels."
    )


def _count_unused(files: Sequence[str | None], folders: Sequence[Path]) -> int:
    held = {e.path for f in folders for e in paths.scan(f) if e.name not in name_files.USUAL}
    return sum(file.lower().endswith(".txt") for file in held - set(files))


def _boxes(rows: YoloRows, form: RowForm) -> Array:
    values, starts = rows.coordinates.values, rows.coordinates.starts[:-1]
    boxes = centers_to_corners(values[starts[:, None] + np.arange(4)])
    if form.keypoints:
        return boxes  # not clipped: the object's whole area scales the keypoint similarity
    polygons = rows.coordinates.lengths > 4
    if polygons.any():
        points, firsts = values.reshape(-1, 2), starts // 2
        extents = np.hstack(
            [np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)]
        )
        boxes[polygons] = extents[polygons]
    return boxes.clip(0, 1)


def _can_be_found(rows: YoloRows, boxes: Array, task: str) -> Array:
    """The rows that have an area in the image, or for points, a place in it."""
    values, starts = rows.coordinates.values, rows.coordinates.starts[:-1]
    has_area = box_areas(boxes) > 0
    if task == "obb":
        return has_area & ~_on_one_line(values.reshape(-1, 4, 2).clip(0, 1))
    if task == "point":
        centers = values[starts[:, None] + np.arange(2)]
        return has_area | ((centers >= 0) & (centers <= 1)).all(axis=1)
    return has_area


def _on_one_line(corners: Array) -> Array:
    sides = corners[:, 1:] - corners[:, :1]
    others = np.roll(sides, 1, axis=1)
    spanned = sides[..., 0] * others[..., 1] - sides[..., 1] * others[..., 0]
    return np.abs(spanned).max(axis=1) < 1e-14


def _labels(rows: YoloRows, task: str, form: RowForm, common: Mapping[str, Any]) -> BoxLabels:
    common = {"images": rows.images, "classes": rows.classes, **common}
    if form.keypoints:
        count, width = form.keypoints
        points = rows.coordinates.values.reshape(-1, 4 + count * width)[:, 4:]
        keypoints = shapes.with_visibility(points.reshape(-1, count, width))
        return PoseLabels(keypoints=keypoints, **common)
    if task in _OUTLINED:
        return _OUTLINED[task][1](outlines=rows.coordinates, **common)
    return BoxLabels(**common)
