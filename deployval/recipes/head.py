"""What every output layout provides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from deployval.core import maps
from deployval.core.arrays import Array, Size
from deployval.core.boxes import centers_to_corners, clip
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.nms import suppress
from deployval.core.predictions import Instances, Prediction, Rows
from deployval.recipes.part import Part
from deployval.recipes.placement import Placement

Outputs = Mapping[str, Array]
BoxForm = Literal["centers", "corners"]  # cx, cy, w, h, or x1, y1, x2, y2


class Head(Part, frozen=True, kw_only=True):
    """Reads a model's outputs. Every method but `split` sees one image, with no batch axis."""

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        """A batch's outputs, image by image."""
        for name, output in outputs.items():
            if output.shape[:1] != (batch,):
                raise RecipeError(
                    f"Output {name!r} has shape {list(output.shape)} for a batch of {batch}. "
                    "If the export froze its batch size, pass that as batch; otherwise the "
                    "recipe does not fit this model."
                )
        return [{name: out[slot] for name, out in outputs.items()} for slot in range(batch)]

    def class_count(self, outputs: Outputs) -> int | None:
        """None if the outputs do not show it."""
        return None

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        raise NotImplementedError


@dataclass(frozen=True)
class Found(Rows):
    """The boxes that a head keeps, by falling score, still on the canvas."""

    boxes: Array  # n x 4 corners
    scores: Array
    classes: Array  # int32
    rows: Array  # the anchor or query that each came from
    extras: Array | None = None  # n x k: its further columns, such as mask coefficients


class BoxHead(Head, frozen=True, kw_only=True):
    """A head that finds boxes. Heads for masks and keypoints hold one and add to its boxes."""

    clip: bool = True

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        raise NotImplementedError

    def suppressed(
        self, found: Found, placement: Placement, limits: Limits, clip_first: bool = False
    ) -> Found:
        """With `clip_first`, boxes overlap only inside the image, and those outside it go."""
        if clip_first:
            found = found.take(is_visible(found.boxes, placement))
        boxes = (
            clip(placement.to_image(found.boxes), placement.image) if clip_first else found.boxes
        )
        groups = limits.groups_of(found.classes)
        return found.take(suppress(boxes, groups, limits.iou, limits.max_det))

    def instances(self, found: Found, placement: Placement) -> Instances:
        boxes = placement.to_image(found.boxes)
        boxes = clip(boxes, placement.image) if self.clip else boxes
        return Instances(boxes, found.scores, found.classes)

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        return self.instances(self.find(outputs, placement, limits), placement)


def is_visible(boxes: Array, placement: Placement) -> Array:
    """Which boxes on the canvas cover some of the image."""
    clipped = clip(placement.to_image(boxes), placement.image)
    return (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])


def best_first(scores: Array, conf: float, most: int) -> Array:
    """The places of the `most` highest scores above conf. Ties keep their order."""
    above = np.flatnonzero(scores > conf)
    if len(above) > 4 * most:  # sorting is slower than finding the cut
        above = above[scores[above] >= np.partition(scores[above], -most)[-most]]
    return above[np.argsort(-scores[above], kind="stable")[:most]]


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def softmax(logits: Array) -> Array:
    """Over the last axis, where heads keep their classes."""
    return maps.softmax(logits, axis=-1)


def canvas_corners(boxes: Array, form: BoxForm, normalized: bool, canvas: Size) -> Array:
    corners = centers_to_corners(boxes) if form == "centers" else boxes
    return corners * np.array(canvas[::-1] * 2, np.float32) if normalized else corners


def output_of(outputs: Outputs, which: str | int, rank: int | None = None) -> Array:
    """An output by name or by place. `rank` does not count the batch axis."""
    names = list(outputs)
    name = names[which] if isinstance(which, int) and -len(names) <= which < len(names) else which
    if not isinstance(name, str) or name not in outputs:
        raise RecipeError(f"The recipe reads output {which!r}, but the model has {names}.")
    output = outputs[name]
    if rank is not None and output.ndim != rank:
        raise RecipeError(
            f"The recipe expects {rank} axes for each image in output {name!r}, "
            f"but its shape is {list(output.shape)}."
        )
    return output
