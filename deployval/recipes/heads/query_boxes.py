"""Class logits and a box for every query, as DETR and its descendants give."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.coco_names import COCO_91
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
    sigmoid,
    softmax,
)
from deployval.recipes.placement import Placement

_COCO_IDS = np.flatnonzero([bool(name) for name in COCO_91])


class QueryBoxes(BoxHead, frozen=True, kw_only=True, tag="query_boxes"):
    """No NMS. Box columns past the fourth become `Found.extras`."""

    logits_output: str | int = "pred_logits"
    boxes_output: str | int = "pred_boxes"
    # sigmoid: the best of all (query, class) pairs. softmax: each query's best class, where the
    # last column means "no object". none: like sigmoid, for a model that has applied it.
    activation: Literal["sigmoid", "softmax", "none"] = "sigmoid"
    top_k: Annotated[int, Meta(ge=1)] | None = None  # the maker's own cap, below max_det
    # If there is a column for each of COCO's 91 ids, keep its 80 classes, before or after top_k.
    coco_80: Literal["before", "after"] | None = None
    boxes: BoxForm = "centers"
    relative_to: Literal["canvas", "image", "pixels"] = "canvas"  # "image" leaves out the padding
    clip: bool = False

    def class_count(self, outputs: Outputs) -> int:
        columns = output_of(outputs, self.logits_output, rank=2).shape[1]
        count = columns - (self.activation == "softmax")
        return len(_COCO_IDS) if self.coco_80 and count == len(COCO_91) else count

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        logits = output_of(outputs, self.logits_output, rank=2)
        table = output_of(outputs, self.boxes_output, rank=2)
        if len(table) != len(logits) or table.shape[1] < 4:
            raise RecipeError(
                f"The recipe finds logits of shape {list(logits.shape)} and boxes of shape "
                f"{list(table.shape)} for one image. It does not fit this model."
            )
        queries, classes, scores = self._best(logits, limits)
        frame = placement.resized if self.relative_to == "image" else placement.canvas
        boxes = canvas_corners(table[queries, :4], self.boxes, self.relative_to != "pixels", frame)
        if self.relative_to == "image":
            boxes = boxes + np.array(placement.offset * 2, np.float32)
        extras = table[queries, 4:] if table.shape[1] > 4 else None
        return Found(boxes, scores, classes.astype(np.int32), queries, extras)

    def _best(self, logits: Array, limits: Limits) -> tuple[Array, Array, Array]:
        most = min(self.top_k or limits.max_det, limits.max_det)
        if self.activation == "softmax":
            scores = softmax(logits)[:, :-1]
        else:
            scores = sigmoid(logits) if self.activation == "sigmoid" else logits
        sparse = self.coco_80 and scores.shape[1] == len(COCO_91)
        if sparse and self.coco_80 == "before":
            scores = scores[:, _COCO_IDS]
        if self.activation == "softmax":
            queries = best_first(scores.max(axis=1), limits.conf, most)
            classes = scores[queries].argmax(axis=1)
        else:
            queries, classes = np.divmod(
                best_first(scores.ravel(), limits.conf, most), scores.shape[1]
            )
        scores = scores[queries, classes]
        if sparse and self.coco_80 == "after":
            used = np.isin(classes, _COCO_IDS)
            return queries[used], np.searchsorted(_COCO_IDS, classes[used]), scores[used]
        return queries, classes, scores
