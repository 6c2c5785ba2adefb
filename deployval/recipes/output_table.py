"""What a dry run shows of a model with one table of boxes, for those who recognize it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array
from deployval.recipes.heads.dense_boxes import anchor_counts
from deployval.recipes.subject import Subject


@dataclass(frozen=True)
class OutputTable:
    name: str
    rows: Array  # a row for each anchor or box
    channels_first: bool
    strides: tuple[int, ...]  # of the grids that the rows fill exactly; empty if none do
    per_cell: int  # rows for each cell of those grids

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    def are_scores(self, columns: slice) -> bool:
        # Quantization can overshoot a little. NaN is left for the run to report by name.
        values = self.rows[:, columns]
        return values.size > 0 and not ((values < -0.05) | (values > 1.05)).any()

    @property
    def _sides(self) -> Array:
        """If the boxes are corners."""
        return self.rows[:, 2:4] - self.rows[:, :2]

    @property
    def may_be_corners(self) -> bool:
        return bool((self._sides >= 0).all() and (self._sides > 0).any())

    @property
    def are_centers(self) -> bool:
        """An NMS-free head may turn a few unlikely corner boxes inside out, but not most."""
        used = self._sides[self.rows[:, :4].any(axis=1)]
        return 2 * int((used < 0).any(axis=1).sum()) > len(used)

    @property
    def has_dummy_objectness(self) -> bool:
        """YOLOv6 keeps v5's columns, and fills that one with ones."""
        return not self.channels_first and self.width > 5 and bool((self.rows[:, 4] == 1).all())

    @property
    def in_pixels(self) -> bool:
        """False for shares of the canvas, and for offsets from a cell."""
        return not 0 < np.median(np.abs(self.rows[:, :2])) < 4

    @property
    def are_offsets(self) -> bool:
        """Whether the boxes are YOLOX's raw ones: small numbers, but not shares of the canvas."""
        boxes = self.rows[:, :4]
        return not self.in_pixels and bool(boxes.min() < -0.5 or boxes.max() > 2)

    @property
    def is_final(self) -> bool:
        """A box, a score and a whole class id a row."""
        if self.channels_first or self.width != 6:
            return False
        # 300 rows also fill the grids of 192x320, but one-class anchors are centers and sizes.
        if self.strides and (self._sides < 0).any():
            return False
        return self.are_scores(slice(4, 5)) and not (self.rows[:, 5] % 1).any()


def output_table(model: Subject) -> OutputTable | None:
    """None unless the model takes only an image, and gives one table and at most raw maps."""
    ranks = model.output_ranks
    if len(model.input_names) > 1 or ranks[:1] != [3] or set(ranks[1:]) - {5} or not model.dry_run:
        return None
    name, output = next(iter(model.dry_run.items()))
    if output.ndim != 3 or output.dtype.kind != "f" or min(output.shape[1:]) < 5:
        return None
    table, counts = output[0].astype(np.float32), anchor_counts(model.dry_size)
    if table.shape == model.dry_size:  # a map of the image
        return None
    for per_cell in (1, 3):
        for first in (True, False):
            rows = table.T if first else table
            if len(rows) % per_cell == 0 and (strides := counts.get(len(rows) // per_cell)):
                return OutputTable(name, rows, first, strides, per_cell)
    first = table.shape[0] < table.shape[1] != 6
    return OutputTable(name, table.T if first else table, first, (), 1)
