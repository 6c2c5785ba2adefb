"""Points from the shapes that label files hold."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array


def run_ends(runs: Array, height: int) -> Array:
    """Pixels (x, y) that have the same convex hull as the mask of these runs."""
    bounds = np.cumsum(runs)
    first, last = bounds[0:-1:2], bounds[1::2] - 1
    first, last = first[last >= first], last[last >= first]
    wraps = first // height < last // height  # over the bottom edge, into the next columns
    bottom, top = (first[wraps] // height + 1) * height, last[wraps] // height * height
    pixels = np.concatenate([first, last, bottom - 1, bottom, top - 1, top])
    return np.stack([pixels // height, pixels % height], axis=1)


def with_visibility(points: Array) -> Array:
    """Keypoints (..., 2 or 3) as x, y, visibility.

    Without a third value, tools write a point that is not labeled as negative or as 0, 0.
    """
    if points.shape[-1] == 3:
        return points
    unlabeled = (points < 0).any(axis=-1, keepdims=True) | (points == 0).all(axis=-1, keepdims=True)
    return np.concatenate([points, np.where(unlabeled, 0.0, 2.0)], axis=-1)
