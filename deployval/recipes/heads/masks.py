"""A mask for each box, on a grid that covers the canvas."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.predictions import Instances
from deployval.recipes.head import Outputs, output_of
from deployval.recipes.heads.on_boxes import OnBoxes, extras_of, rows_of
from deployval.recipes.mask_tracing import MaskTracer
from deployval.recipes.placement import Placement


class PrototypeMasks(OnBoxes, frozen=True, kw_only=True, tag="prototype_masks"):
    """A box's further columns weigh the prototypes; the sum's logits are cropped to the box."""

    prototypes_output: str | int = 1
    layout: Literal["channels_first", "channels_last"] = "channels_first"

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        prototypes = output_of(outputs, self.prototypes_output, rank=3)
        # Rows first, so that a window is a stack of small matrices and nothing is copied.
        stack = prototypes.transpose((1, 0, 2) if self.layout == "channels_first" else (0, 2, 1))
        found = self.boxes.find(outputs, placement, limits)
        extras, instances = extras_of(found, "mask weights"), self.boxes.instances(found, placement)
        if extras.shape[1] != stack.shape[1]:
            raise RecipeError(
                f"The recipe reads {extras.shape[1]} mask weights for each box, but the "
                f"prototypes' shape is {list(prototypes.shape)}. It does not fit this model."
            )
        # An anchor that is kept under several classes has one mask.
        _, firsts, places = np.unique(found.rows, return_index=True, return_inverse=True)
        weights = np.ascontiguousarray(extras[firsts])

        def window(mask: int, rows: slice, columns: slice) -> Array:
            return weights[mask] @ stack[rows, :, columns]

        tracer = MaskTracer((stack.shape[0], stack.shape[2]), placement)
        return replace(instances, masks=tracer.trace(window, instances.boxes[firsts])[places])


class RowMasks(OnBoxes, frozen=True, kw_only=True, tag="row_masks"):
    """An output with a whole mask for every query or box."""

    masks_output: str | int = "masks"
    values: Literal["logits", "probabilities"] = "logits"
    crop: Literal["none", "box", "rounded_box"] = "none"

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        grids = output_of(outputs, self.masks_output)
        if grids.ndim == 4 and grids.shape[1] == 1:
            grids = grids[:, 0]
        else:
            grids = output_of(outputs, self.masks_output, rank=3)
        found = self.boxes.find(outputs, placement, limits)
        instances = self.boxes.instances(found, placement)
        rows, firsts, places = np.unique(rows_of(grids, found), True, True)
        # A probability of exactly one half is on, and a logit of 0 is not.
        border = np.float32(0 if self.values == "logits" else 0.5 - 2**-25)
        tracer = MaskTracer((grids.shape[1], grids.shape[2]), placement)
        boxes = instances.boxes[firsts]
        if self.crop == "rounded_box":
            boxes = boxes.round()
        elif self.crop == "none":
            boxes = np.array([tracer.around(grids[row] > border) for row in rows]).reshape(-1, 4)

        def window(mask: int, down: slice, across: slice) -> Array:
            return grids[rows[mask], down, across] - border

        return replace(instances, masks=tracer.trace(window, boxes)[places])
