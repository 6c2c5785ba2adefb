"""Labeled objects as columns over a whole dataset, sorted by image."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import DatasetError
from deployval.core.truths import InstanceTruth


class NoLabelsError(DatasetError):
    """The images are there, but nothing in them is labeled."""


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length in one flat array."""

    values: Array
    starts: Array  # one more than there are rows

    @staticmethod
    def of(values: Array, lengths: Iterable[int]) -> Ragged:
        return Ragged(values, np.concatenate([[0], np.cumsum(np.fromiter(lengths, np.int64))]))

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def __getitem__(self, row: int) -> Array:
        return self.values[self.starts[row] : self.starts[row + 1]]

    def where(self, wanted: Array) -> Ragged:
        if wanted.all():
            return self
        return Ragged.of(self.values[np.repeat(wanted, self.lengths)], self.lengths[wanted])


@dataclass(frozen=True, kw_only=True)
class LabelColumns:
    """What the formats share. Each adds its geometry, and `truth`."""

    images: Array  # for each object its image's index, rising
    classes: Array
    missing_files: int = 0  # images without a label file, which count as background
    notes: Mapping[str, int] = field(default_factory=dict)  # what was passed over, and how often

    def target_files(self, index: int) -> Sequence[Path]:
        return ()

    def labeled_classes(self) -> frozenset[int]:
        return frozenset(np.unique(self.classes).tolist())

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for column in (self.images, self.classes, *self._geometry()):
            if column is not None:
                digest.update(repr(column.shape).encode())
                digest.update(np.ascontiguousarray(column.ravel()).data)
        return digest.digest()

    def _geometry(self) -> Iterable[Array | None]:
        return ()

    def _rows(self, index: int) -> Array:
        """As an index array, so that what is taken with it is a copy."""
        return np.arange(*self.images.searchsorted((index, index + 1)).tolist())


@dataclass(frozen=True, kw_only=True)
class PixelLabels(LabelColumns):
    """Objects whose coordinates are pixels, scored as they are given."""

    boxes: Array
    areas: Array
    crowd: Array
    keypoints: Array | None = None
    rotated: Array | None = None

    def truth(self, index: int, size: Size) -> InstanceTruth:
        rows = self._rows(index)
        return InstanceTruth(
            self.boxes[rows],
            self.classes[rows],
            self.areas[rows],
            self.crowd[rows],
            keypoints=None if self.keypoints is None else self.keypoints[rows],
            rotated=None if self.rotated is None else self.rotated[rows],
        )

    def _geometry(self) -> Iterable[Array | None]:
        return self.boxes, self.areas, self.crowd, self.keypoints, self.rotated


def box_areas(boxes: Array) -> Array:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
