"""Class scores and, for each side of the box, logits over distances, as NanoDet gives."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Size
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.recipes.head import BoxHead, Found, Outputs, best_first, output_of, softmax
from deployval.recipes.heads.dense_boxes import Count, anchor_grid, strides_for
from deployval.recipes.placement import Placement


class DistanceBins(BoxHead, frozen=True, kw_only=True, tag="distance_bins"):
    """A row for each cell: probabilities, then 4 x `bins` logits for left, top, right, bottom.

    The rows may be in one output, in one for each stride, or in two: scores, and then logits.
    """

    bins: Count = 8
    strides: tuple[Count, ...] = ()  # empty: told from the number of rows
    cell_offset: Annotated[float, Meta(ge=0, le=1)] = 0  # where in its cell a box is anchored
    max_candidates: Count = 30000

    def class_count(self, outputs: Outputs) -> int:
        return self._columns(outputs)[0].shape[1]

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        scores, logits = self._columns(outputs)
        best = best_first(scores.ravel(), limits.conf, self.max_candidates)
        anchors, classes = np.divmod(best, scores.shape[1])
        boxes = self._corners(logits, anchors, placement.canvas)
        found = Found(boxes, scores[anchors, classes], classes.astype(np.int32), anchors)
        return self.suppressed(found, placement, limits, self.clip)

    def _columns(self, outputs: Outputs) -> tuple[Array, Array]:
        levels: dict[int, list[Array]] = {}
        for name in outputs:
            output = output_of(outputs, name, rank=2)
            levels.setdefault(len(output), []).append(output)
        width = 4 * self.bins
        tables = [
            np.concatenate(sorted(levels[cells], key=lambda part: part.shape[1] == width), axis=1)
            for cells in sorted(levels, reverse=True)
        ]
        if len({table.shape[1] for table in tables}) != 1 or tables[0].shape[1] <= width:
            raise RecipeError(
                f"The recipe reads class scores and {width} logits for each cell, but the outputs "
                f"are {[list(out.shape) for out in outputs.values()]}. It does not fit this model."
            )
        table = np.concatenate(tables)
        return table[:, :-width], table[:, -width:]

    def _corners(self, logits: Array, anchors: Array, canvas: Size) -> Array:
        strides = self.strides or strides_for(canvas, len(logits))
        cells, per_anchor = anchor_grid(canvas, strides, len(logits))
        chances = softmax(logits[anchors].reshape(-1, 4, self.bins))
        distances = chances @ np.arange(self.bins, dtype=np.float32)
        centers = cells[anchors] + np.float32(self.cell_offset)
        corners = np.concatenate([centers - distances[:, :2], centers + distances[:, 2:]], axis=1)
        return corners * per_anchor[anchors, None]
