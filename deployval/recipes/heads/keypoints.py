"""Keypoints for each box or query."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.keypoints import extents
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.recipes.head import Head, Outputs, best_first, output_of, sigmoid
from deployval.recipes.heads.on_boxes import OnBoxes, extras_of, rows_of
from deployval.recipes.placement import Placement


class Keypoints(OnBoxes, frozen=True, kw_only=True, tag="keypoints"):
    """Each keypoint is x, y and, if it has three `values`, a confidence."""

    keypoints_output: str | int | None = None  # None: the box's further columns
    values: Literal[2, 3] = 3
    confidence_output: str | int | None = None  # where confidences have an output of their own
    confidence: Literal["probability", "logit"] = "probability"
    normalized: bool = False  # x and y are shares of the canvas
    clip: bool = True

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        found = self.boxes.find(outputs, placement, limits)

        def taken(name: str | int) -> Array:
            output = output_of(outputs, name)
            return output[rows_of(output, found)]

        name = self.keypoints_output
        table = _grouped(
            extras_of(found, "keypoints") if name is None else taken(name), self.values
        )
        confidence = table[..., 2] if self.values == 3 else None
        if self.confidence_output is not None:
            confidence = taken(self.confidence_output).reshape(table.shape[:2])
        if confidence is not None and self.confidence == "logit":
            confidence = sigmoid(confidence)
        points = _on_image(table[..., :2], confidence, placement, self.normalized)
        if self.clip:
            points[..., :2] = points[..., :2].clip(0, placement.image[::-1])
        return replace(self.boxes.instances(found, placement), keypoints=points)


class QueryKeypoints(Head, frozen=True, kw_only=True, tag="query_keypoints"):
    """One class, scored by each query's last logit; x and y as shares of the canvas; no box."""

    logits_output: str | int = "pred_logits"
    keypoints_output: str | int = "pred_keypoints"

    def class_count(self, outputs: Outputs) -> int:
        return 1

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        scores = sigmoid(output_of(outputs, self.logits_output, rank=2)[:, -1])
        queries = best_first(scores, limits.conf, limits.max_det)
        table = _grouped(output_of(outputs, self.keypoints_output)[queries], 2)
        points = _on_image(table, None, placement, normalized=True)
        classes = np.zeros(len(queries), np.int32)
        return Instances(extents(points), scores[queries], classes, keypoints=points)


class GroupedKeypoints(OnBoxes, frozen=True, kw_only=True, tag="grouped_keypoints"):
    """RF-DETR's: each query has a group of keypoints for every class, and a score falls as its
    keypoints' uncertainty rises. A first class without keypoints is a slot that is not used.

    A keypoint is x and y as shares of the canvas, two logits (findable, visible), and the
    Cholesky factor of its precision matrix as log l11, l21, log l22.
    """

    keypoints_output: str | int = "keypoints"
    counts: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=1)]  # by class
    count: Annotated[int, Meta(ge=0)] = 0  # the dataset's keypoints, if no class has them all
    uncertainty_power: float = 0.2
    bounded: bool = False  # a score s is given as s / (1 + s), which stays below 1

    @property
    def unused(self) -> int:
        return int(len(self.counts) > 1 and self.counts[0] == 0)

    def class_count(self, outputs: Outputs) -> int:
        return len(self.counts) - self.unused

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        # Scores may also rise, so conf is applied afterwards.
        found = self.boxes.find(outputs, placement, replace(limits, conf=0))
        found = found.take((found.classes >= self.unused) & (found.classes < len(self.counts)))
        output, width = output_of(outputs, self.keypoints_output), max(self.counts)
        depth, rest = divmod(output[0].size, max(len(self.counts) * width, 1))
        if rest or depth < 7:
            raise RecipeError(
                f"Keypoints of shape {list(output.shape)} are not 7 or more values for each of "
                f"{width} keypoints of {len(self.counts)} classes. The recipe does not fit."
            )
        groups = output.reshape(len(output), len(self.counts), width, depth)
        table = groups[rows_of(output, found), found.classes].astype(np.float64)
        active = np.arange(width) < np.array(self.counts)[found.classes, None]
        findable = sigmoid(table[..., 2])
        scores = found.scores * _uncertainty(table, findable * active) ** -self.uncertainty_power
        scores = scores / (1 + scores) if self.bounded else scores
        points = np.zeros((len(table), max(width, self.count), 3), np.float32)
        points[:, :width] = _on_image(table[..., :2], findable, placement, True) * active[..., None]
        found = replace(
            found, scores=scores.astype(np.float32), classes=found.classes - self.unused
        )
        instances = replace(self.boxes.instances(found, placement), keypoints=points)
        return instances.take(best_first(instances.scores, limits.conf, limits.max_det))


def _uncertainty(table: Array, weights: Array) -> Array:
    """The weighted mean trace of the keypoints' covariances; 1 for an object without any."""
    first, second = (np.exp(-2 * table[..., column].clip(-80, 80)) for column in (4, 6))
    traces = first + second + table[..., 5] ** 2 * first * second
    total = weights.sum(axis=1)
    return np.divide((traces * weights).sum(axis=1), total, np.ones(len(total)), where=total > 0)


def _grouped(table: Array, values: int) -> Array:
    """n x keypoints x values, from that or from flat rows."""
    count, rest = divmod(int(np.prod(table.shape[1:])), values)
    if rest or not count or (table.ndim == 3 and table.shape[2] != values):
        raise RecipeError(
            f"The recipe reads {values} values for each keypoint, but an object's have the shape "
            f"{list(table.shape[1:])}. It does not fit this model."
        )
    return table.reshape(len(table), count, values)


def _on_image(xy: Array, confidence: Array | None, placement: Placement, normalized: bool) -> Array:
    points = np.ones((*xy.shape[:2], 3), np.float32)
    canvas = np.array(placement.canvas[::-1], np.float32)
    points[..., :2] = placement.to_image(xy * canvas if normalized else xy)
    if confidence is not None:
        points[..., 2] = confidence
    return points
