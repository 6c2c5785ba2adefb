"""Where a recipe finds its boxes and scores, and how to make it read them otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from deployval.core.arrays import Array
from deployval.diagnosis.case import Case
from deployval.recipes.head import BoxHead, Outputs, output_of, sigmoid, softmax
from deployval.recipes.heads.adjusted import Adjusted, columns_in
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.heads.on_boxes import OnBoxes
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.recipe import Recipe


@dataclass(frozen=True)
class Reading:
    """One image's outputs as the head sees them, with a row for each anchor, query or box."""

    outputs: Outputs
    parts: dict[str, Array]  # rows x columns: "scores", and "objectness" if there is one
    activation: Literal["none", "sigmoid", "softmax"]  # what the head will apply to them
    boxes: Array | None = None

    def row_scores(self) -> list[Array]:
        """Each row's best probability, for each part."""
        if self.activation == "softmax":  # a detector's last column means "no object"
            kept = slice(None if self.boxes is None else -1)
            return [softmax(self.parts["scores"])[:, kept].max(axis=1)]
        best = [part.max(axis=1) for part in self.parts.values()]
        return [sigmoid(part) for part in best] if self.activation == "sigmoid" else best

    def output_holding(self, view: Array) -> str:
        return next(name for name, out in self.outputs.items() if np.may_share_memory(out, view))


def readings(case: Case, indices: Sequence[int]) -> list[Reading]:
    """Empty if the head's layout is not known here, or if it plainly does not fit."""
    recipe = case.recipe
    if not has_scores(recipe) or is_transposed(case, recipe):
        return []
    return [_read(recipe, outputs) for outputs in case.subject.trials.outputs(recipe, indices)]


def has_scores(recipe: Recipe) -> bool:
    return isinstance(recipe.head, Classifier) or isinstance(
        plain_box_head(recipe), Adjusted.INNER_HEADS
    )


def is_transposed(case: Case, recipe: Recipe) -> bool:
    """Whether a dense table has far more classes than anchors, and than there are names."""
    head = plain_box_head(recipe)
    if not hasattr(head, "layout"):
        return False
    columns = columns_in(head, case.subject.example)
    rows, classes = columns.scores.shape if columns else (0, 0)
    return classes > 2 * rows and classes > len(recipe.names or ()) + 1


def box_head(recipe: Recipe) -> BoxHead | None:
    head = recipe.head.boxes if isinstance(recipe.head, OnBoxes) else recipe.head
    return head if isinstance(head, BoxHead) else None


def plain_box_head(recipe: Recipe) -> Any:
    head = box_head(recipe)
    return head.head if isinstance(head, Adjusted) else head


def with_box_settings(recipe: Recipe, **settings: Any) -> Recipe:
    """With settings of the box head's own."""
    head, changed = box_head(recipe), replace(plain_box_head(recipe), **settings)
    return _with_box_head(
        recipe, replace(head, head=changed) if isinstance(head, Adjusted) else changed
    )


def with_adjustments(recipe: Recipe, **settings: Any) -> Recipe:
    """With settings of the head that wraps the box head."""
    head = box_head(recipe)
    assert head is not None
    wrapped = head if isinstance(head, Adjusted) else Adjusted(head=head, clip=head.clip)
    adjusted = replace(wrapped, **settings)
    return recipe if adjusted == wrapped else _with_box_head(recipe, adjusted)


def _with_box_head(recipe: Recipe, head: BoxHead) -> Recipe:
    outer = recipe.head
    return replace(recipe, head=replace(outer, boxes=head) if isinstance(outer, OnBoxes) else head)


def _read(recipe: Recipe, outputs: Outputs) -> Reading:
    if isinstance(recipe.head, Classifier):
        scores = {"scores": output_of(outputs, recipe.head.output).reshape(1, -1)}
        return Reading(outputs, scores, "softmax" if recipe.head.values == "logits" else "none")
    head, plain = box_head(recipe), plain_box_head(recipe)
    outputs = head.mended(outputs) if isinstance(head, Adjusted) else outputs
    columns = columns_in(plain, outputs)
    assert columns is not None
    parts = {"scores": columns.scores}
    if columns.objectness is not None:
        parts["objectness"] = columns.objectness
    activation = plain.activation if isinstance(plain, QueryBoxes) else "none"
    return Reading(outputs, parts, activation, columns.boxes)
