"""Outputs in which the model has already given each box one class and one score."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.recipes.head import (
    BoxForm,
    BoxHead,
    Found,
    Outputs,
    best_first,
    canvas_corners,
    output_of,
)
from deployval.recipes.placement import Placement


class _FinalBoxes(BoxHead, frozen=True, kw_only=True):
    boxes: BoxForm = "corners"
    normalized: bool = False  # boxes are shares of the canvas
    y_first: bool = False  # y before x, as TensorFlow has it
    nms: bool = False

    def _chosen(
        self, columns: tuple[Array, Array, Array], placement: Placement, limits: Limits
    ) -> Found:
        """From boxes, scores and classes. Rows of padding have no score or a negative class."""
        boxes, scores, classes = columns
        scores = np.where(classes >= 0, scores, 0).astype(np.float32, copy=False)
        rows = best_first(scores, limits.conf, len(scores) if self.nms else limits.max_det)
        classes, boxes = classes[rows], boxes[rows].astype(np.float32, copy=False)
        if (classes != np.rint(classes)).any():
            raise RecipeError(
                "The recipe reads class ids from a column that holds fractions, such as "
                f"{classes[classes != np.rint(classes)][0]:.3f}. It does not fit this model."
            )
        boxes = boxes[:, [1, 0, 3, 2]] if self.y_first else boxes
        corners = canvas_corners(boxes, self.boxes, self.normalized, placement.canvas)
        found = Found(corners, scores[rows], classes.astype(np.int32), rows)
        return self.suppressed(found, placement, limits, self.clip) if self.nms else found


class FinalRows(_FinalBoxes, frozen=True, kw_only=True, tag="final_rows"):
    """A row for each box, with `extra` columns after those that `columns` names."""

    output: str | int = 0
    # "image" is the box's place in the batch, whose images then share one table.
    columns: Literal[
        "box_score_class", "box_class_score", "class_score_box", "image_box_class_score"
    ] = "box_score_class"
    extra: Annotated[int, Meta(ge=0)] = 0

    @property
    def column_names(self) -> list[str]:
        """One for each column but the extra ones. "box" is the first of its four."""
        return self.columns.replace("box", "box_y_x_y").split("_")

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        if not self.columns.startswith("image"):
            unbatched = batch == 1 and output_of(outputs, self.output).ndim == 2
            return [outputs] if unbatched else super().split(outputs, batch)
        table = output_of(outputs, self.output, rank=2)
        return [
            {
                name: out[table[:, 0] == slot] if out is table else out
                for name, out in outputs.items()
            }
            for slot in range(batch)
        ]

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        table = output_of(outputs, self.output, rank=2)
        names = self.column_names
        if table.shape[1] != len(names) + self.extra:
            raise RecipeError(
                f"The recipe reads rows of {len(names) + self.extra} values ({self.columns}), but "
                f"the output's shape is {list(table.shape)}. It does not fit this model."
            )
        box, score, label = (names.index(name) for name in ("box", "score", "class"))
        columns = table[:, box : box + 4], table[:, score], table[:, label]
        found = self._chosen(columns, placement, limits)
        extras = table[found.rows, len(names) :] if self.extra else None
        return Found(found.boxes, found.scores, found.classes, found.rows, extras)


class BoxLists(_FinalBoxes, frozen=True, kw_only=True, tag="box_lists"):
    """An output each for boxes, scores and classes. For one image, the batch axis may be absent."""

    boxes_output: str | int = "boxes"
    scores_output: str | int = "scores"
    classes_output: str | int = "labels"
    count_output: str | int | None = None  # how many of the rows are filled
    classes: Annotated[int, Meta(ge=1)] | None = None  # how many the model has
    first_class: Annotated[int, Meta(ge=0)] = 0  # the id that stands for class 0

    def class_count(self, outputs: Outputs) -> int | None:
        return self.classes

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        unbatched = batch == 1 and output_of(outputs, self.boxes_output).ndim == 2
        return [outputs] if unbatched else super().split(outputs, batch)

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        boxes = output_of(outputs, self.boxes_output, rank=2)
        scores = output_of(outputs, self.scores_output).reshape(-1)
        classes = output_of(outputs, self.classes_output).reshape(-1)
        classes = classes.astype(np.float32) - self.first_class
        if boxes.shape != (len(scores), 4) or len(classes) != len(scores):
            raise RecipeError(
                f"The recipe finds boxes of shape {list(boxes.shape)}, {len(scores)} scores and "
                f"{len(classes)} classes for one image. It does not fit this model."
            )
        filled = slice(None)
        if self.count_output is not None:
            filled = slice(max(int(output_of(outputs, self.count_output).reshape(-1)[0]), 0))
        return self._chosen((boxes[filled], scores[filled], classes[filled]), placement, limits)
