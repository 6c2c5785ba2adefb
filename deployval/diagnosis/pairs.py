"""Which prediction is which labeled object, by overlap alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.boxes import box_iou
from deployval.core.predictions import Instances
from deployval.tasks.instance_agreement import SAME_OBJECT


def best_partners(found: Instances, expected: Any, same_class: bool) -> tuple[Array, Array]:
    """The rows of `expected` that something overlaps, and the best-scoring such row of `found`."""
    close = box_iou(found.boxes, expected.boxes) >= SAME_OBJECT
    if same_class:
        close &= found.classes[:, None] == expected.classes
    objects = np.flatnonzero(close.any(axis=0))
    return objects, close[:, objects].argmax(axis=0) if len(objects) else objects
