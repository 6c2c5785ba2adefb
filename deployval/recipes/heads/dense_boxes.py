"""One row of box and class scores for every anchor, as YOLO models give."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Size
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.recipes.head import (
    BoxForm,
    BoxHead,
    Found,
    Outputs,
    best_first,
    canvas_corners,
    is_visible,
    output_of,
)
from deployval.recipes.placement import Placement

Count = Annotated[int, Meta(ge=1)]


class DenseBoxes(BoxHead, frozen=True, kw_only=True, tag="dense_boxes"):
    """Columns: 4 of box, objectness if any, `skip` unread, a score a class, `extra` others."""

    output: str | int = 0
    scores_output: str | int | None = None  # holds the columns after the box, if `output` does not
    layout: Literal["channels_first", "channels_last"] = "channels_first"
    boxes: BoxForm = "centers"
    normalized: bool = False  # boxes are shares of the canvas
    strides: tuple[Count, ...] = ()  # if set, boxes are raw grid offsets
    objectness: bool = False
    skip: Annotated[int, Meta(ge=0)] = 0
    extra: Annotated[int, Meta(ge=0)] = 0
    candidates: Literal["multi", "best"] = "multi"  # every class above conf, or an anchor's best
    max_candidates: Count = 30000
    # What that cap is for: the image, each class, or each of the levels with these strides.
    cap_each: Literal["image", "class"] | Annotated[tuple[Count, ...], Meta(min_length=1)] = "image"
    nms: bool = True
    clip_before_nms: bool = False
    top_k: Count | None = None  # the maker's own cap on what is kept, below max_det

    def class_count(self, outputs: Outputs) -> int:
        return len(self._class_rows(self._table(outputs)))

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        table = self._table(outputs)
        anchors, classes, scores = self._candidates(table, limits.conf)
        if self.cap_each == "image":
            order = best_first(scores, limits.conf, self.max_candidates)
        else:
            groups = self._cap_groups(anchors, classes, placement.canvas, table.shape[1])
            order = _best_of_each(scores, groups, self.max_candidates)
        anchors = anchors[order]
        boxes = self._corners(table, anchors, placement.canvas)
        found = Found(boxes, scores[order], classes[order].astype(np.int32), anchors)
        if self.nms:
            found = self.suppressed(found, placement, limits, self.clip_before_nms)
        found = found.take(slice(min(limits.max_det, self.top_k or limits.max_det)))
        if self.clip_before_nms and not self.nms:
            found = found.take(is_visible(found.boxes, placement))
        extras = table[len(table) - self.extra :, found.rows].T if self.extra else None
        return Found(found.boxes, found.scores, found.classes, found.rows, extras)

    def _table(self, outputs: Outputs) -> Array:
        """Columns x anchors; a view, if they are in one output."""
        output = output_of(outputs, self.output, rank=2)
        first = self.layout == "channels_first"
        if self.scores_output is not None:
            scores = output_of(outputs, self.scores_output, rank=2)
            if output.shape != ((4, scores.shape[1]) if first else (len(scores), 4)):
                raise RecipeError(
                    f"Boxes of shape {list(output.shape)} and scores of shape {list(scores.shape)} "
                    f"cannot be read as {self.layout}. The recipe does not fit this model."
                )
            output = np.concatenate([output, scores], axis=0 if first else 1)
        table = output if first else output.T
        if len(table) <= 4 + self.objectness + self.skip + self.extra:
            raise RecipeError(
                f"An output of shape {list(output.shape)}, read as {self.layout}, leaves no "
                "column for class scores. The recipe does not fit this model."
            )
        return table

    def _class_rows(self, table: Array) -> Array:
        return table[4 + self.objectness + self.skip : len(table) - self.extra]

    def _cap_groups(self, anchors: Array, classes: Array, canvas: Size, count: int) -> Array:
        if isinstance(self.cap_each, str):
            return classes
        ends = np.cumsum([_cells(canvas, stride) for stride in self.cap_each])
        return np.searchsorted(ends * max(count // ends[-1], 1), anchors, side="right")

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
        return canvas_corners(boxes, self.boxes, self.normalized, canvas)


def _best_of_each(scores: Array, groups: Array, most: int) -> Array:
    members = (np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups)))
    chosen = [rows[best_first(scores[rows], -np.inf, most)] for rows in members]
    kept = np.concatenate([np.zeros(0, np.intp), *chosen])
    return kept[np.argsort(-scores[kept], kind="stable")]


def _cells(canvas: Size, stride: int) -> int:
    return -(-canvas[0] // stride) * -(-canvas[1] // stride)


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


def anchor_counts(canvas: Size) -> dict[int, tuple[int, ...]]:
    """The usual runs of strides, by the number of cells that each makes on this canvas."""
    strides = (4, 8, 16, 32, 64, 128)
    runs = [strides[first:last] for first in range(3) for last in range(4, 7)]
    return {sum(_cells(canvas, stride) for stride in run): run for run in runs}


def strides_for(canvas: Size, count: int) -> tuple[int, ...]:
    """The usual run of strides that makes `count` cells; the most usual one, if none does."""
    return anchor_counts(canvas).get(count, (8, 16, 32))
