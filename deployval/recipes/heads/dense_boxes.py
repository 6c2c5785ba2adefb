"""One row of box and class scores for every anchor, as YOLO models give."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Size
from deployval.core.boxes import centers_to_corners, clip
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.nms import suppress
from deployval.recipes.head import BoxHead, Found, Outputs, output_of
from deployval.recipes.placement import Placement


class DenseBoxes(BoxHead, frozen=True, kw_only=True, tag="dense_boxes"):
    """Columns: 4 of box, objectness if any, a probability a class, then `extra` others."""

    output: str | int = 0
    layout: Literal["channels_first", "channels_last"] = "channels_first"
    boxes: Literal["centers", "corners"] = "centers"
    normalized: bool = False  # boxes are shares of the canvas
    strides: tuple[Annotated[int, Meta(ge=1)], ...] = ()  # if set, boxes are raw grid offsets
    objectness: bool = False
    extra: Annotated[int, Meta(ge=0)] = 0
    candidates: Literal["multi", "best"] = "multi"  # every class above conf, or an anchor's best
    max_candidates: Annotated[int, Meta(ge=1)] = 30000
    nms: bool = True
    clip_before_nms: bool = False

    def class_count(self, outputs: Outputs) -> int:
        return len(self._class_rows(self._table(outputs)))

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        table = self._table(outputs)
        anchors, classes, scores = self._candidates(table, limits.conf)
        order = np.argsort(-scores, kind="stable")[: self.max_candidates]
        anchors = anchors[order]
        boxes = self._corners(table, anchors, placement.canvas)
        found = Found(boxes, scores[order], classes[order].astype(np.int32), anchors)
        if self.nms:
            if self.clip_before_nms:
                boxes = clip(placement.to_image(boxes), placement.image)
            groups = limits.groups_of(found.classes)
            found = found.take(suppress(boxes, groups, limits.iou, limits.max_det))
        else:
            found = found.take(slice(limits.max_det))
        extras = table[len(table) - self.extra :, found.rows].T if self.extra else None
        return Found(found.boxes, found.scores, found.classes, found.rows, extras)

    def _table(self, outputs: Outputs) -> Array:
        """Columns x anchors, as a view."""
        output = output_of(outputs, self.output, rank=2)
        table = output if self.layout == "channels_first" else output.T
        if len(table) <= 4 + self.objectness + self.extra:
            raise RecipeError(
                f"An output of shape {list(output.shape)}, read as {self.layout}, leaves no "
                "column for class scores. The recipe does not fit this model."
            )
        return table

    def _class_rows(self, table: Array) -> Array:
        return table[4 + self.objectness : len(table) - self.extra]

    def _candidates(self, table: Array, conf: float) -> tuple[Array, Array, Array]:
        """Anchor, class and score of everything above conf, by anchor and then class."""
        class_rows = self._class_rows(table)
        # Few anchors pass, so drop the rest before anything is copied or transposed.
        ceiling = table[4] if self.objectness else class_rows.max(axis=0)
        anchors = np.flatnonzero(ceiling > conf)
        scores = class_rows.T[anchors]
        if self.objectness:
            scores = scores * table[4, anchors, None]
        if self.candidates == "best":
            best = scores.argmax(axis=1)
            rows = np.flatnonzero(scores[np.arange(len(best)), best] > conf)
            classes = best[rows]
        else:
            rows, classes = np.divmod(np.flatnonzero(scores > conf), len(class_rows))
        return anchors[rows], classes, scores[rows, classes]

    def _corners(self, table: Array, anchors: Array, canvas: Size) -> Array:
        boxes = table[:4].T[anchors]
        if self.strides:
            cells, strides = anchor_grid(canvas, self.strides, table.shape[1])
            stride = strides[anchors, None]
            sizes = np.exp(np.minimum(boxes[:, 2:], 20))  # finite, whatever the model says
            boxes = np.concatenate([boxes[:, :2] + cells[anchors], sizes], axis=1) * stride
        if self.normalized:
            boxes = boxes * np.array(canvas[::-1] * 2, np.float32)
        return centers_to_corners(boxes) if self.boxes == "centers" else boxes


@lru_cache(maxsize=16)
def anchor_grid(canvas: Size, strides: tuple[int, ...], count: int) -> tuple[Array, Array]:
    """Each of `count` anchors' cell (x, y) and stride, level by level and row by row."""
    levels = [np.indices([-(-side // stride) for side in canvas]) for stride in strides]
    cells = np.concatenate([level[::-1].reshape(2, -1).T for level in levels])
    if len(cells) != count:
        raise RecipeError(
            f"Strides {list(strides)} on an input of {canvas[0]}x{canvas[1]} make {len(cells)} "
            f"anchors, but the model gives {count}. Check the recipe's size and strides."
        )
    per_anchor = np.repeat(strides, [level[0].size for level in levels])
    return cells.astype(np.float32), per_anchor.astype(np.float32)
