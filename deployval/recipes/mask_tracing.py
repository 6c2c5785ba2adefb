"""Coarse mask logits to run-length masks of the image's size, without drawing the masks.

Resized bilinearly, a column of the image is piecewise linear between the grid's rows. So the grid
is resized only across, and the rows at which a column changes sign are solved for.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.masks import edges_to_rles
from deployval.recipes.placement import Placement

# A mask's logits in some rows and columns of the grid.
Window = Callable[[int, slice, slice], Array]
_EDGES_AT_ONCE = 200_000


class MaskTracer:
    """For a grid that covers the canvas. A pixel is on where its logit is above 0."""

    def __init__(self, grid: Size, placement: Placement) -> None:
        self._grid, self._size = grid, placement.image
        # Pixel (x, y) lies at origin + step * (x, y), counted in cells from the first one's middle.
        cells = np.divide(grid[::-1], placement.canvas[::-1])
        self._step = cells * placement.scale
        self._origin = cells * np.add(placement.offset, placement.shift) + self._step / 2 - 0.5
        across = self._origin[0] + self._step[0] * np.arange(self._size[1])
        across = across.clip(0, grid[1] - 1)
        self._left = across.astype(np.intp)
        self._right = np.minimum(self._left + 1, grid[1] - 1)
        self._share = (across - self._left).astype(np.float32)[:, None]

    def around(self, on: Array) -> Array:
        """A corner box, in pixels, outside of which a grid with these cells above 0 is off."""
        columns, rows = np.flatnonzero(on.any(axis=0)), np.flatnonzero(on.any(axis=1))
        if not len(rows):
            return np.zeros(4)
        low, high = np.array([columns[0], rows[0]]), np.array([columns[-1], rows[-1]])
        # The outermost cells hold their value to the image's edge.
        low = np.where(low > 0, (low - 1 - self._origin) / self._step, 0)
        inner = high + 1 < self._grid[::-1]
        high = np.where(inner, (high + 1 - self._origin) / self._step + 1, self._size[::-1])
        return np.concatenate([low, high])

    def trace(self, window: Window, boxes: Array) -> Array:
        """An RLE for each corner box, with the pixels x1 <= x < x2 and y1 <= y < y2 of its mask."""
        pixels = np.ceil(boxes).clip(0, self._size[::-1] * 2).astype(np.int64)
        down = self._origin[1] + self._step[1] * (pixels[:, [1, 3]] - (0, 1))
        rows = (np.floor(down) + np.array([0, 1])).clip(0, self._grid[0] - 1).astype(np.int64)
        rles, first, held = np.empty(len(boxes), object), 0, 0
        crossings: list[tuple[Array, Array, Array]] = []
        for mask, (box, span) in enumerate(zip(pixels.tolist(), rows.tolist(), strict=True)):
            crossings.append(self._crossings(window, mask, box, span))
            held += len(crossings[-1][0])
            if held >= _EDGES_AT_ONCE or mask == len(boxes) - 1:
                some = slice(first, mask + 1)
                rles[some] = self._encoded(crossings, pixels[some], rows[some])
                crossings, first, held = [], mask + 1, 0
        return rles

    def _crossings(
        self, window: Window, mask: int, box: list[int], span: list[int]
    ) -> tuple[Array, Array, Array]:
        """Where the sign changes, down each column and on into the next; the logits either side."""
        (x1, y1, x2, y2), (top, bottom) = box, span
        if x1 >= x2 or y1 >= y2:
            return np.zeros(0, np.intp), np.zeros(0, np.float32), np.zeros(0, np.float32)
        left, right = self._left[x1:x2], self._right[x1:x2]
        start, stop = int(left[0]), int(right[-1]) + 1
        # A row that is off, above and below, closes each column at the box's edge.
        cells = np.zeros((stop - start, bottom - top + 3), np.float32)
        cells[:, 1:-1] = window(mask, slice(top, bottom + 1), slice(start, stop)).T
        lower, columns = cells.take(left - start, axis=0), cells.take(right - start, axis=0)
        columns -= lower
        columns *= self._share[x1:x2]
        columns += lower
        logits = columns.ravel()
        on = logits > 0
        places = (on[1:] != on[:-1]).nonzero()[0]
        return places, logits.take(places), logits[1:].take(places)

    def _encoded(
        self, crossings: list[tuple[Array, Array, Array]], pixels: Array, rows: Array
    ) -> Array:
        places, above, below = (np.concatenate(parts) for parts in zip(*crossings, strict=True))
        counts = [len(some[0]) for some in crossings]
        x1, y1, _, y2, top, bottom = (np.repeat(column, counts) for column in (*pixels.T, *rows.T))
        columns, cells = np.divmod(places, bottom - top + 3)
        zero = top + cells - 1 + above / (above.astype(np.float64) - below)
        exact = (zero - self._origin[1]) / self._step[1]
        y = np.where(below > 0, np.floor(exact) + 1, np.ceil(exact))
        y = np.where(cells == 0, y1, np.where(cells > bottom - top, y2, y.clip(y1, y2)))
        edges = (x1 + columns) * self._size[0] + y.astype(np.int64)
        owners = np.repeat(np.arange(len(counts)), counts)
        return edges_to_rles(edges, owners, len(counts), self._size)
