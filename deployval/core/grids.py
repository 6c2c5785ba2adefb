"""Points that were read from a grid of cells, together with that grid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from deployval.core.arrays import Array
from deployval.core.predictions import Instances


@dataclass(frozen=True)
class Grid:
    logits: Array  # (1 + classes) x rows x columns; the first is the background's
    classes: Array  # whose each of the other logits is; -1 is a class that is not scored
    origin: Array  # x and y of the top left corner, in the image's pixels
    cell: Array  # width and height, in the image's pixels
    # For a confidence and a radius of suppression, the peaks' rows and columns, best first.
    peaks: Callable[[float, int], tuple[Array, Array]]


class GridPoints(Instances):
    """The grid is no column, so a selection of the points is without it."""

    grid: Grid | None = None

    @staticmethod
    def of(points: Instances, grid: Grid | None) -> GridPoints:
        both = GridPoints(points.boxes, points.scores, points.classes)
        both.grid = grid
        return both

    def relabeled(self, table: Array) -> GridPoints:
        grid = self.grid and replace(self.grid, classes=table[self.grid.classes])
        return GridPoints.of(super().relabeled(table), grid)
