"""An angle for each box."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Literal

import numpy as np

from deployval.core import rotated
from deployval.core.arrays import Array
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.recipes.head import Outputs, output_of
from deployval.recipes.heads.on_boxes import OnBoxes, extras_of, rows_of
from deployval.recipes.placement import Placement

_SUPPRESSORS = {"probiou": rotated.suppress_gaussians, "exact": rotated.suppress_rotated}


class RotatedBoxes(OnBoxes, frozen=True, kw_only=True, tag="rotated_boxes"):
    """Each box is turned about its center. The box head must do no NMS of its own."""

    # The output whose last column holds the angles; None for the box's first further column.
    angle_output: str | int | None = None
    angle_unit: Literal["radians", "half_turns", "degrees"] = "radians"
    nms: Literal["none", "probiou", "exact"] = "none"
    # The way back to the image: scale w and h as x and y, or fit a rectangle to the corners.
    undo: Literal["sides", "corners"] = "sides"
    clip_centers: bool = False

    def class_count(self, outputs: Outputs) -> int | None:
        return self.boxes.class_count(self._without_angles(outputs))

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        uncapped = limits if self.nms == "none" else replace(limits, max_det=sys.maxsize // 8)
        found = self.boxes.find(self._without_angles(outputs), placement, uncapped)
        if self.angle_output is None:
            angles = extras_of(found, "the angle")[:, 0]
        else:
            output = output_of(outputs, self.angle_output)
            angles = output.reshape(len(output), -1)[rows_of(output, found), -1]
        unit = {"radians": 1, "half_turns": np.pi, "degrees": np.pi / 180}[self.angle_unit]
        low, high = np.split(found.boxes.astype(np.float64), 2, axis=1)
        boxes = np.column_stack([(low + high) / 2, np.maximum(high - low, 0), angles * unit])
        if self.clip_centers:
            rows, columns = placement.on_canvas
            boxes[:, :2] = boxes[:, :2].clip((columns.start, rows.start), (columns.stop, rows.stop))
        if self.nms != "none":
            groups = limits.groups_of(found.classes)
            kept = _SUPPRESSORS[self.nms](boxes, groups, limits.iou, limits.max_det)
            found, boxes = found.take(kept), boxes[kept]
        boxes = self._on_image(boxes, placement).astype(np.float32)
        return Instances(rotated.upright_boxes(boxes), found.scores, found.classes, rotated=boxes)

    def _without_angles(self, outputs: Outputs) -> Outputs:
        if self.angle_output is None:
            return outputs
        angled = output_of(outputs, self.angle_output)
        return {name: out[..., :-1] if out is angled else out for name, out in outputs.items()}

    def _on_image(self, boxes: Array, placement: Placement) -> Array:
        if self.undo == "corners":
            outlines = placement.to_image(rotated.corner_points(boxes))
            return np.array([rotated.enclosing_rectangle(o) for o in outlines]).reshape(-1, 5)
        sides = boxes[:, 2:4] / placement.scale
        return np.column_stack([placement.to_image(boxes[:, :2]), sides, boxes[:, 4]])
