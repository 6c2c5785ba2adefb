"""Predictions and truths that hold something for every pixel of the image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from deployval.core.arrays import Array


@dataclass(frozen=True)
class DenseMap:
    """Numbers: depths, directions, probabilities, or colors in RGB order."""

    values: Array  # float32; height x width, or height x width x channels in any memory order
    valid: Array | None = None  # of a truth: height x width, bool; None if every pixel counts
    encoding: str | None = None  # of a prediction: what the numbers are, if a task has a choice

    def relabeled(self, table: Array) -> DenseMap:
        return self


@dataclass(frozen=True)
class LabelMap:
    """Regions: one for each class in a semantic map, one for each segment in a panoptic one.

    The class of a pixel is classes[regions[y, x]], so renumbering never touches the pixels.
    """

    regions: Array  # height x width, integers
    classes: Array  # for each region, int32; -1 is no class, which in a truth is not scored
    crowd: Array | None = None  # for each region of a panoptic truth, bool
    # Makes regions x height x width logits, if the model gives them. Too large to keep at hand.
    logits: Callable[[], Array] | None = None

    def relabeled(self, table: Array) -> LabelMap:
        return replace(self, classes=np.where(self.classes < 0, self.classes, table[self.classes]))
