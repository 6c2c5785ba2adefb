"""A coarse grid of class logits whose peaks are objects' centers, as FOMO gives."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Size
from deployval.core.errors import RecipeError
from deployval.core.grids import Grid, GridPoints
from deployval.core.limits import Limits
from deployval.core.maps import softmax
from deployval.core.predictions import Instances
from deployval.recipes.head import Head, Outputs
from deployval.recipes.heads.dense_map import Layout, planes_of
from deployval.recipes.placement import Placement


class PointGrid(Head, frozen=True, kw_only=True, tag="point_grid"):
    """The first channel is the background. A point comes out as a box with no extent."""

    output: str | int = 0
    layout: Layout = "channels_first"
    radius: Annotated[int, Meta(ge=0)] = 1  # a point suppresses the cells this near, of any class

    def class_count(self, outputs: Outputs) -> int:
        return len(self._logits(outputs)) - 1

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        logits = self._logits(outputs)
        chances = softmax(logits)[1:]
        scores = chances.max(axis=0)
        centers, on_image = _cell_centers(scores.shape, placement)
        y, x = peaks(scores, on_image & (scores > limits.conf), self.radius, limits.max_det)
        classes = chances[:, y, x].argmax(axis=0).astype(np.int32)
        points = Instances(np.tile(centers[y, x], 2).astype(np.float32), scores[y, x], classes)
        grid = Grid(
            logits,
            np.arange(len(chances)),
            origin=-np.add(placement.offset, placement.shift) / placement.scale,
            cell=np.divide(placement.canvas, scores.shape)[::-1] / placement.scale,
            peaks=lambda conf, reach: peaks(scores, on_image & (scores > conf), reach, scores.size),
        )
        return GridPoints.of(points, grid)

    def _logits(self, outputs: Outputs) -> Array:
        logits = planes_of(outputs, self.output, self.layout)
        if len(logits) < 2:
            raise RecipeError(
                f"Output {self.output!r} has one channel, but the recipe expects the "
                "background and at least one class. The recipe does not fit this model."
            )
        return logits


@lru_cache(maxsize=16)
def _cell_centers(grid: Size, placement: Placement) -> tuple[Array, Array]:
    """For each cell, its x and y in the image's pixels, and whether that lies on the image."""
    ys, xs = ((np.arange(grid[i]) + 0.5) * (placement.canvas[i] / grid[i]) for i in (0, 1))
    centers = placement.to_image(np.stack(np.meshgrid(xs, ys), axis=-1))
    inside = (centers >= 0) & (centers <= placement.image[::-1])
    return centers, inside[..., 0] & inside[..., 1]


def peaks(scores: Array, wanted: Array, radius: int, most: int) -> tuple[Array, Array]:
    """Rows and columns by falling score, without those within `radius` of a better one."""
    cells = np.flatnonzero(wanted)
    cells = cells[np.argsort(-scores.ravel()[cells], kind="stable")]
    kept: list[int] = []
    taken = np.zeros(scores.shape, bool)
    is_taken = taken.reshape(-1).data
    for cell in cells.tolist():
        if len(kept) == most:
            break
        if not is_taken[cell]:
            kept.append(cell)
            y, x = divmod(cell, scores.shape[1])
            taken[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = True
    return np.divmod(np.array(kept, np.intp), scores.shape[1])
