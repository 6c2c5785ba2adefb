"""COCO annotations as checked columns."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.boxes import xywh_to_corners
from deployval.core.errors import DatasetError
from deployval.core.masks import object_column
from deployval.core.truths import InstanceTruth
from deployval.datasets import coco_shapes
from deployval.datasets.coco_file import Annotation, Document, annotation_lines
from deployval.datasets.columns import NoLabelsError, PixelLabels, Ragged
from deployval.datasets.dataset import ImageEntry, Problem

T = TypeVar("T")

_UNKNOWN, _LEFT_OUT = -1, -2  # in place of an image's index
_NO_BOX = (np.nan,) * 4


@dataclass(frozen=True, kw_only=True)
class MaskLabels(PixelLabels):
    outlines: Ragged
    file: Path

    def truth(self, index: int, size: Size) -> InstanceTruth:
        stored = [self.outlines[row].tobytes() for row in self._rows(index)]
        try:
            masks = [coco_shapes.stored_to_rle(outline, size) for outline in stored]
        except ValueError as failure:
            raise DatasetError(f"{self.file}: an annotation does not fit: {failure}.") from None
        return replace(super().truth(index, size), masks=object_column(masks))

    def _geometry(self) -> Iterable[Array | None]:
        return *super()._geometry(), self.outlines.values, self.outlines.starts


class _Checker:
    """The annotations of one file, and the first fault found in each."""

    def __init__(self, annotations: list[Annotation], images: Array, sizes: list[Size | None]):
        self.annotations, self.images, self.sizes = annotations, images, sizes
        self.sound = images != _LEFT_OUT
        self.faults: dict[int, str] = {}

    def refuse(self, faulty: Array | np.bool_, describe: Callable[[Annotation], str]) -> None:
        for row in np.flatnonzero(faulty & self.sound).tolist():
            self.faults[row] = describe(self.annotations[row])
        self.sound &= ~faulty

    def rows(self) -> Array:
        """The sound ones, by image and then in the file's order."""
        rows = np.flatnonzero(self.sound)
        return rows[np.argsort(self.images[rows], kind="stable")]

    def parse(self, rows: Array, read: Callable[[int, Size | None], T]) -> Iterable[tuple[int, T]]:
        for row in rows.tolist():
            try:
                yield row, read(row, self.sizes[self.images[row]])
            except (ValueError, OverflowError) as failure:
                self.faults[row], self.sound[row] = str(failure), False


def read_labels(
    file: Path,
    document: Document,
    entries: Sequence[ImageEntry],
    class_of: Mapping[int | None, int],
    task: str,
) -> tuple[PixelLabels, list[Problem]]:
    annotations = document.annotations or []
    images = _image_indices(document, entries)
    classes = np.array([class_of.get(a.category_id, -1) for a in annotations], np.int32)
    checker = _Checker(annotations, images, [entry.size for entry in entries])
    checker.refuse(images == _UNKNOWN, lambda a: f"its image_id {a.image_id!r} is not in `images`")
    checker.refuse(classes < 0, lambda a: f"its category_id {a.category_id} is not in `categories`")
    boxes = _checked_boxes(checker, file)
    areas = np.array([a.area for a in annotations], np.float64)
    crowd = np.array([bool(a.iscrowd) for a in annotations], bool)
    # Tools write an area of 0 when they have not worked it out.
    unstated = ~(areas > 0)
    areas[unstated] = (boxes[:, 2] * boxes[:, 3])[unstated]

    details: dict[str, Any] = {}
    if task == "segment":
        details = {"outlines": _outlines(checker, file, areas, unstated), "file": file}
    elif task == "pose":
        details = {"keypoints": _keypoints(checker, document, file)}
    elif task == "obb":
        details = {"rotated": _rectangles(checker, boxes)}

    rows = checker.rows()
    if crowd[rows].all() and not checker.faults:
        reason = "only crowd regions (iscrowd 1)" if len(rows) else "no annotations"
        raise NoLabelsError(f"{file} holds {reason}, so there is no label to score against.")
    labels = (MaskLabels if "outlines" in details else PixelLabels)(
        images=images[rows],
        classes=classes[rows],
        boxes=xywh_to_corners(boxes[rows]),
        areas=areas[rows],
        crowd=crowd[rows],
        **details,
    )
    return labels, _problems(checker, entries, file)


def _image_indices(document: Document, entries: Sequence[ImageEntry]) -> Array:
    index_of: dict[Any, int] = {image.id: _LEFT_OUT for image in document.images}
    index_of.update((entry.id, index) for index, entry in enumerate(entries))
    by_text = {str(image_id): index for image_id, index in index_of.items()}  # 7 written as "7"
    ids = (annotation.image_id for annotation in document.annotations or ())
    indices = (index_of[i] if i in index_of else by_text.get(str(i), _UNKNOWN) for i in ids)
    return np.fromiter(indices, np.int64)


def _checked_boxes(checker: _Checker, file: Path) -> Array:
    """x, y, w, h of every annotation."""
    annotations = checker.annotations
    stated = (a.bbox if a.bbox and len(a.bbox) == 4 else _NO_BOX for a in annotations)
    boxes = np.array(list(itertools.chain.from_iterable(stated)), np.float64).reshape(-1, 4)
    absent = np.flatnonzero(np.array([not a.bbox for a in annotations], bool) & checker.sound)
    for row, box in checker.parse(absent, lambda r, s: coco_shapes.outline_box(annotations[r], s)):
        boxes[row] = box
    checker.refuse(
        ~(np.abs(boxes) < 1e9).all(axis=1) | (boxes[:, 2:] < 0).any(axis=1),
        lambda a: f"its bbox {_shown(a)} is not [x, y, width, height] with a size of 0 or more",
    )
    boxes[~checker.sound] = 0
    sizes = np.array([size or (np.inf, np.inf) for size in checker.sizes], np.float64)
    limits = sizes[checker.images.clip(0), ::-1]
    _require_pixel_xywh(boxes[checker.sound], limits[checker.sound], file)
    checker.refuse(
        ((boxes[:, :2] > limits) | (boxes[:, :2] + boxes[:, 2:] < 0)).any(axis=1),
        lambda a: f"its bbox {_shown(a)} lies wholly outside the image",
    )
    return boxes


def _shown(annotation: Annotation) -> str:
    return f"{list(annotation.bbox or ())!s:.100}"


def _require_pixel_xywh(boxes: Array, limits: Array, file: Path) -> None:
    """Other conventions give boxes that look valid one by one, and a score near zero."""
    expected = "COCO boxes are [x, y, width, height] in pixels."
    if len(boxes) and boxes.max() <= 1.1 and (boxes % 1).any():
        raise DatasetError(f"{file}: every bbox lies within 0 to 1, as if normalized. {expected}")
    could_be_corners = (boxes[:, 2:] > boxes[:, :2]) & (boxes[:, 2:] <= limits + 1)
    overshoot = (boxes[:, :2] + boxes[:, 2:] > limits * 1.1).any(axis=1)
    if could_be_corners.all() and overshoot.sum() >= max(2, len(boxes) / 10):
        raise DatasetError(
            f"{file}: {overshoot.sum()} of {len(boxes)} boxes reach far past their image, and "
            f"all would fit as [x1, y1, x2, y2]. {expected}"
        )


def _outlines(checker: _Checker, file: Path, areas: Array, unstated: Array) -> Ragged:
    """One for each annotation that stays sound. The `unstated` areas become the masks'."""

    def read(row: int, size: Size | None) -> bytes:
        outline = coco_shapes.stored_outline(checker.annotations[row], size)
        if unstated[row]:
            areas[row] = coco_shapes.stored_area(outline, size)
        return outline

    stored, lengths, had_faults = bytearray(), [], bool(checker.faults)
    rows = checker.rows()
    for _, item in checker.parse(rows, read):
        stored += item
        lengths.append(len(item))
    if len(rows) and not lengths and not had_faults:
        raise NoLabelsError(f"{file} has no mask labels. For example: {checker.faults[rows[0]]}.")
    return Ragged.of(np.frombuffer(stored, np.uint8), lengths)


def _keypoints(checker: _Checker, document: Document, file: Path) -> Array:
    annotations = checker.annotations
    counts: dict[Any, int] = {c.id: len(c.keypoints) for c in document.categories if c.keypoints}
    undeclared = [row for row in checker.rows() if annotations[row].category_id not in counts]
    values = checker.parse(
        np.array(undeclared, int), lambda r, _: coco_shapes.keypoint_values(annotations[r])
    )
    lengths = Counter(len(found) // 3 for _, found in values if len(found))
    usual = lengths.most_common(1)[0][0] if lengths else 0

    def read(row: int, _: Size | None) -> Array:
        annotation = annotations[row]
        return coco_shapes.keypoints(annotation, counts.get(annotation.category_id, usual))

    keypoints = np.zeros((len(annotations), max([usual, *counts.values()]), 3))
    for row, points in checker.parse(checker.rows(), read):
        keypoints[row, : len(points)] = points
    if not keypoints[..., 2].any() and not checker.faults:
        raise NoLabelsError(
            f"{file} has no keypoint labels. COCO keeps them in person_keypoints_<split>.json; "
            "pass that file as data or as keypoints_json."
        )
    return keypoints[checker.rows()]


def _rectangles(checker: _Checker, boxes: Array) -> Array:
    def read(row: int, size: Size | None) -> Sequence[float]:
        return coco_shapes.rectangle(checker.annotations[row], size, boxes[row])

    rectangles = (rectangle for _, rectangle in checker.parse(checker.rows(), read))
    return np.fromiter(itertools.chain.from_iterable(rectangles), np.float64).reshape(-1, 5)


def _problems(checker: _Checker, entries: Sequence[ImageEntry], file: Path) -> list[Problem]:
    lines = annotation_lines(file, checker.faults) if checker.faults else {}
    problems = []
    for row, fault in sorted(checker.faults.items()):
        index = int(checker.images[row]) if checker.images[row] >= 0 else None
        owner = "" if index is None else f", of {entries[index].name}"
        problems.append(
            Problem(str(file), f"annotations[{row}]{owner}: {fault}.", lines[row], index)
        )
    return problems
