"""Keypoints: n x k x (x, y, confidence or visibility)."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array


def extents(points: Array) -> Array:
    """The corner box around all of each object's keypoints."""
    return np.concatenate([points[..., :2].min(axis=1), points[..., :2].max(axis=1)], axis=1)
