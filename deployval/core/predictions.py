"""What a model says about one image, in that image's own pixels, whoever made the model."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Protocol, TypeVar

import numpy as np

from deployval.core.arrays import Array

RowsT = TypeVar("RowsT", bound="Rows")


class Prediction(Protocol):
    def relabeled(self, table: Array) -> Prediction:
        """With each class c renumbered to table[c]; -1 is a class that is not scored."""


@dataclass(frozen=True)
class Rows:
    """Columns of equal length; a column that does not apply is None."""

    def take(self: RowsT, rows: Array | slice) -> RowsT:
        columns = (getattr(self, name) for name in self.__dataclass_fields__)
        return type(self)(*[column if column is None else column[rows] for column in columns])


@dataclass(frozen=True)
class Instances(Rows):
    """Found objects, by falling score."""

    boxes: Array  # n x 4 corners
    scores: Array  # n
    classes: Array  # n, int32
    masks: Array | None = None  # n objects: the bytes of a compressed COCO RLE at the image's size
    keypoints: Array | None = None  # n x k x (x, y, confidence)
    rotated: Array | None = None  # n x (cx, cy, w, h, radians)

    @staticmethod
    def empty() -> Instances:
        return Instances(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, "i4"))

    @staticmethod
    def join(first: Instances, second: Instances) -> Instances:
        pairs = {f.name: (getattr(first, f.name), getattr(second, f.name)) for f in fields(first)}
        return Instances(**{k: np.concatenate(v) for k, v in pairs.items() if v[0] is not None})

    def __len__(self) -> int:
        return len(self.scores)

    def relabeled(self, table: Array) -> Instances:
        classes = _renumbered(self.classes, table)
        scored = classes >= 0
        relabeled = replace(self, classes=classes)
        return relabeled if scored.all() else relabeled.take(scored)


@dataclass(frozen=True)
class ClassScores:
    """A probability for each of the model's classes."""

    scores: Array
    classes: Array  # whose score each one is; -1 still competes for the top, and is never right

    def relabeled(self, table: Array) -> ClassScores:
        return replace(self, classes=_renumbered(self.classes, table))


def _renumbered(classes: Array, table: Array) -> Array:
    """A negative id is no class, and must not count back from the table's end."""
    return np.where(classes < 0, -1, table[np.maximum(classes, 0)]).astype(np.int32, copy=False)
