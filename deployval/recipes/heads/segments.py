"""Panoptic segments: as a finished map of ids, or as one mask for each query."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.maps import LabelMap, first_largest, joint_runs, softmax
from deployval.recipes.head import Head, Outputs, output_of
from deployval.recipes.heads.dense_map import map_sigmoid
from deployval.recipes.heads.label_map import id_map
from deployval.recipes.placement import Placement
from deployval.recipes.sampling import nearest_onto_image, onto_image

_Share = Annotated[float, Meta(ge=0, le=1)]


class SegmentIds(Head, frozen=True, kw_only=True, tag="segment_ids"):
    """Each pixel holds class * label_divisor + instance, as in Panoptic-DeepLab."""

    output: str | int = 0
    label_divisor: Annotated[int, Meta(ge=1)] = 1000
    void_class: int = 255

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> LabelMap:
        ids = nearest_onto_image(id_map(outputs, self.output), placement)
        (values,), lengths = joint_runs(ids)
        segments, places = np.unique(values, return_inverse=True)
        classes = segments.astype(np.int32) // self.label_divisor
        classes[classes == self.void_class] = -1
        regions = places.astype(np.min_scalar_type(len(segments))).repeat(lengths)
        return LabelMap(regions.reshape(ids.shape), classes)


class MaskQueries(Head, frozen=True, kw_only=True, tag="mask_queries"):
    """Class logits, of which the last is no object, and mask logits, as in Mask2Former."""

    stuff: tuple[int, ...]  # the model's classes whose queries are joined into one segment
    class_output: str | int = 0
    mask_output: str | int = 1
    score: _Share = 0.8  # a query must score above this
    overlap: _Share = 0.8  # and win more pixels than this share of its own mask

    def class_count(self, outputs: Outputs) -> int:
        return output_of(outputs, self.class_output, rank=2).shape[1] - 1

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> LabelMap:
        chances = softmax(output_of(outputs, self.class_output, rank=2), axis=1)
        logits = output_of(outputs, self.mask_output, rank=3)
        if len(logits) != len(chances):
            raise RecipeError(f"The model gives {len(logits)} masks for {len(chances)} queries.")
        classes, scores = chances.argmax(axis=1).astype(np.int32), chances.max(axis=1)
        kept = np.flatnonzero((classes < chances.shape[1] - 1) & (scores > self.score))
        if not len(kept):
            return LabelMap(np.zeros(placement.image, np.uint8), np.array([-1], np.int32))
        masks = []

        def claim(query: int) -> Array:
            resized = onto_image(logits[query][None].astype(np.float32), placement)[0]
            masks.append(resized >= 0)
            return map_sigmoid(resized) * scores[query]

        winners = first_largest(map(claim, kept.tolist()), len(kept))
        regions = np.zeros(placement.image, np.min_scalar_type(len(kept)))
        segments = [-1]
        for place, (label, mask) in enumerate(zip(classes[kept].tolist(), masks, strict=True)):
            won = winners == place
            if not mask.any() or np.count_nonzero(won) / np.count_nonzero(mask) <= self.overlap:
                continue
            is_joined = label in self.stuff and label in segments
            if not is_joined:
                segments.append(label)
            region = segments.index(label) if is_joined else len(segments) - 1
            regions += (won & mask).view(np.uint8) * regions.dtype.type(region)
        return LabelMap(regions, np.array(segments, np.int32))
