"""What the labels say about one image, in that image's own pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

from deployval.core.arrays import Array, Image, Size
from deployval.core.predictions import Rows


class Truth(Protocol):
    def relabeled(self, table: Array) -> Truth | None:
        """With each class c renumbered to table[c] and -1 left out; None drops the image."""


@dataclass(frozen=True)
class InstanceTruth(Rows):
    """Labeled objects, in the file's order."""

    boxes: Array  # n x 4 corners, float64
    classes: Array  # n, int32: places in the dataset's names
    areas: Array  # n, float64: what COCO's size ranges go by
    crowd: Array  # n, bool: regions in which a detection is neither right nor wrong
    masks: Array | None = None  # n objects: the bytes of a compressed COCO RLE at the image's size
    keypoints: Array | None = None  # n x k x (x, y, visibility 0, 1 or 2), float64
    rotated: Array | None = None  # n x (cx, cy, w, h, radians), float64

    def __len__(self) -> int:
        return len(self.classes)

    def relabeled(self, table: Array) -> InstanceTruth:
        classes = table[self.classes]
        return replace(self, classes=classes).take(classes >= 0)


@dataclass(frozen=True)
class ClassTruth:
    label: int  # a place in the dataset's names

    def relabeled(self, table: Array) -> ClassTruth | None:
        label = int(table[self.label])
        return ClassTruth(label) if label >= 0 else None


@dataclass(frozen=True)
class ImageRef:
    """What a run remembers of an image."""

    index: int  # its place in the dataset, which orders the evidence
    id: int | str  # the dataset's own
    name: str  # its path below the dataset's image folder, with forward slashes
    size: Size
    digest: str  # of the bytes of the image and of its target files


@dataclass(frozen=True)
class Example:
    ref: ImageRef
    image: Image
    truth: Any  # a Truth of the task's kind; None in a dataset without labels
    target: Any = None  # the labels as a loader gave them, for the caller's loss function
