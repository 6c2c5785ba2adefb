"""Mend the boxes or scores of an export that departs from its layout, then read it as usual."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.recipes.head import BoxHead, Found, Head, Outputs, output_of, sigmoid
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.heads.final_boxes import BoxLists, FinalRows
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.placement import Placement

# logit undoes a sigmoid, and log a softmax.
ScoreFunction = Literal["none", "sigmoid", "logit", "log"]
_Factor = Annotated[float, Meta(gt=0)]
_Column = Annotated[int, Meta(ge=0, le=3)]
_TINY = 1e-7


@dataclass(frozen=True)
class Columns:
    """Views of one image's outputs, with a row for each anchor, query or box."""

    boxes: Array  # n x 4, as the model gives them
    scores: Array  # n x classes, or n x 1
    objectness: Array | None = None  # n x 1


def columns_in(head: Head, outputs: Outputs) -> Columns | None:
    """None for a layout that is not known here."""
    if isinstance(head, DenseBoxes):
        table = _by_anchor(head, outputs, head.output)
        apart = head.scores_output
        rest = table[:, 4:] if apart is None else _by_anchor(head, outputs, apart)
        scores = rest[:, head.objectness + head.skip : rest.shape[1] - head.extra]
        return Columns(table[:, :4], scores, rest[:, :1] if head.objectness else None)
    if isinstance(head, FinalRows):
        table = output_of(outputs, head.output, rank=2)
        box, score = head.column_names.index("box"), head.column_names.index("score")
        return Columns(table[:, box : box + 4], table[:, score : score + 1])
    if isinstance(head, BoxLists):
        scores = output_of(outputs, head.scores_output).reshape(-1, 1)
        return Columns(output_of(outputs, head.boxes_output, rank=2), scores)
    if isinstance(head, QueryBoxes):
        boxes = output_of(outputs, head.boxes_output, rank=2)[:, :4]
        return Columns(boxes, output_of(outputs, head.logits_output, rank=2))
    return None


def _by_anchor(head: DenseBoxes, outputs: Outputs, which: str | int) -> Array:
    table = output_of(outputs, which, rank=2)
    return table.T if head.layout == "channels_first" else table


class Adjusted(BoxHead, frozen=True, kw_only=True, tag="adjusted"):
    """`diagnose` writes this head where the inner one has no setting for the fix."""

    INNER_HEADS: ClassVar[tuple[type, ...]] = (DenseBoxes, FinalRows, BoxLists, QueryBoxes)

    head: BoxHead
    box_columns: tuple[_Column, _Column, _Column, _Column] = (0, 1, 2, 3)  # the order to read in
    corner_and_size: bool = False  # x, y, w, h is made corners, which `head` must then expect
    box_scale: tuple[_Factor, _Factor] = (1, 1)  # x, y: on the canvas, after `head` has decoded
    box_shift: tuple[float, float] = (0, 0)  # canvas pixels, after box_scale
    scores: ScoreFunction = "none"
    objectness: ScoreFunction = "none"
    score_scale: _Factor = 1  # after `scores`

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        return self.head.split(outputs, batch)

    def class_count(self, outputs: Outputs) -> int | None:
        return self.head.class_count(outputs)

    def instances(self, found: Found, placement: Placement) -> Instances:
        return self.head.instances(found, placement)

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        found = self.head.find(self.mended(outputs), placement, limits)
        scale, shift = (np.array(pair * 2, np.float32) for pair in (self.box_scale, self.box_shift))
        return replace(found, boxes=found.boxes * scale + shift)

    def mended(self, outputs: Outputs) -> Outputs:
        copies = {name: np.array(output, np.float32, order="C") for name, output in outputs.items()}
        columns = columns_in(self.head, copies)
        if columns is None:
            kind = self.head.__struct_config__.tag
            raise RecipeError(f"A head of the kind {kind} cannot be adjusted.")
        columns.boxes[:] = columns.boxes[:, self.box_columns]
        if self.corner_and_size:
            columns.boxes[:, 2:] += columns.boxes[:, :2]
        if self.scores != "none" or self.score_scale != 1:
            columns.scores[:] = _applied(self.scores, columns.scores) * self.score_scale
        if columns.objectness is not None:
            columns.objectness[:] = _applied(self.objectness, columns.objectness)
        return copies


def _applied(function: ScoreFunction, values: Array) -> Array:
    if function == "sigmoid":
        return sigmoid(values)
    if function == "logit":
        inside = np.clip(values, _TINY, 1 - _TINY)
        return np.log(inside / (1 - inside))
    return np.log(np.maximum(values, 1e-30)) if function == "log" else values
