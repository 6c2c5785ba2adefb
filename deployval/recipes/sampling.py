"""Bring a map from a model's output grid back onto its image, without the padding."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import RecipeError
from deployval.core.opencv import cv2
from deployval.recipes.placement import Placement


@dataclass(frozen=True)
class Taps:
    """For each pixel along one side of the image, the two cells that it lies between."""

    before: Array
    after: Array
    weight: Array  # of `after`, float32

    @property
    def nearest(self) -> Array:
        return np.where(self.weight < 0.5, self.before, self.after)


def image_taps(grid: Size, placement: Placement, align_corners: bool = False) -> tuple[Taps, Taps]:
    """For rows and for columns. `grid` spans the whole canvas."""
    placement = _without_own_padding(placement)
    rows, columns = (_taps(grid[axis], placement, axis, align_corners) for axis in (0, 1))
    return rows, columns


def onto_image(planes: Array, placement: Placement, align_corners: bool = False) -> Array:
    """Float32 planes x height x width over the canvas, resized bilinearly to the image."""
    grid = (planes.shape[1], planes.shape[2])
    window = _whole_cells(grid, _without_own_padding(placement))
    if window is not None:
        shown = planes[:, window[0], window[1]]
        if shown.shape[1:] == placement.image:
            return shown
    resized = np.empty((len(planes), *placement.image), np.float32)
    if window is not None and not align_corners:
        for plane, out in zip(shown, resized, strict=True):
            cv2.resize(plane, placement.image[::-1], out, interpolation=cv2.INTER_LINEAR)
        return resized
    rows, columns = image_taps(grid, placement, align_corners)
    for plane, out in zip(planes, resized, strict=True):
        wide = blend(plane.take(columns.before, 1), plane.take(columns.after, 1), columns.weight)
        out[:] = blend(wide[rows.before], wide[rows.after], rows.weight[:, None])
    return resized


def nearest_onto_image(cells: Array, placement: Placement) -> Array:
    """For a map of ids, which cannot be blended."""
    if cells.shape == placement.canvas == placement.resized == placement.image:
        return cells
    rows, columns = image_taps((cells.shape[0], cells.shape[1]), placement)
    return cells.take(columns.nearest, 1)[rows.nearest]


def blend(before: Array, after: Array, weight: Array) -> Array:
    """Overwrites `after`."""
    after -= before
    after *= weight
    after += before
    return after


def _without_own_padding(placement: Placement) -> Placement:
    """Some resizes fill the whole canvas by themselves, padding and all."""
    if placement.resized != placement.canvas:
        return placement
    (height, width), (across, down) = placement.image, placement.scale
    shown = max(round(height * down), 1), max(round(width * across), 1)
    if shown == placement.canvas:
        return placement
    return replace(
        placement, resized=shown, offset=(int(placement.shift[0]), int(placement.shift[1]))
    )


def _taps(cells: int, placement: Placement, axis: int, align_corners: bool) -> Taps:
    side, resized, canvas = placement.image[axis], placement.resized[axis], placement.canvas[axis]
    start = placement.offset[1 - axis]
    if start < 0 or start + resized > canvas:
        raise RecipeError("The recipe crops the image, so the model's map does not cover it.")
    pixels = np.arange(side)
    if align_corners:
        on_canvas = start + pixels * ((resized - 1) / max(side - 1, 1))
        places = on_canvas * ((cells - 1) / max(canvas - 1, 1))
    else:
        on_resized = (pixels + 0.5) * (resized / side)
        if resized < canvas:  # keeps the padding from bleeding in
            on_resized = on_resized.clip(0.5, resized - 0.5)
        places = (start + on_resized) * (cells / canvas) - 0.5
    places = places.clip(0, cells - 1)
    before = places.astype(np.intp)
    return Taps(before, np.minimum(before + 1, cells - 1), (places - before).astype(np.float32))


def _whole_cells(grid: Size, placement: Placement) -> tuple[slice, slice] | None:
    """The cells that show the image, unless a cell of a coarser grid could straddle its border."""
    if placement.resized == placement.canvas:
        return slice(None), slice(None)
    if min(placement.offset) < 0 or grid != placement.canvas:
        return None
    return placement.on_canvas
