"""A text detector's map of shrunken lines (DB, as in PP-OCR), and how its images are sized."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Size
from deployval.core.limits import Limits
from deployval.core.opencv import cv2
from deployval.core.texts import Texts
from deployval.recipes.head import Head, Outputs
from deployval.recipes.heads.dense_map import DenseMapHead
from deployval.recipes.line_reading import LineReading
from deployval.recipes.placement import Placement
from deployval.recipes.resize import Resize, Side, Stretch

_Probability = Annotated[float, Meta(ge=0, le=1)]
_THINNEST = 3  # a region's short side, in cells of the map


class Shrink(Resize, frozen=True, kw_only=True, tag="shrink"):
    """Shrink an image that does not fit `size`; then round each side to a `multiple`."""

    multiple: Side = 32

    @property
    def varies(self) -> bool:
        return True

    def fixed_at(self, size: Size, masked: bool) -> Resize:
        return Stretch(size=size, filter=self.filter)

    def place(self, image: Size) -> Placement:
        ratio = min(self.canvas[0] / image[0], self.canvas[1] / image[1], 1)
        height, width = (
            max(round(int(side * ratio) / self.multiple), 1) * self.multiple for side in image
        )
        return Placement.of(image, (height, width), (height, width))


class TextRegions(Head, frozen=True, kw_only=True, tag="text_regions"):
    """Finds the lines of text. A second model reads them, as `reading` says."""

    map: DenseMapHead = DenseMapHead()
    threshold: _Probability = 0.3  # for a cell to be text
    box_threshold: _Probability = 0.6  # for a region's mean
    unclip: Annotated[float, Meta(ge=0)] = 1.5  # regions grow by this * area / perimeter
    max_regions: Annotated[int, Meta(ge=1)] = 1000
    reading: LineReading = LineReading()

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Texts:
        cells = self.map.planes(outputs)[0]
        is_text = (cells > self.threshold).view(np.uint8)
        outlines = cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        boxes = (cv2.minAreaRect(outline) for outline in outlines[: self.max_regions])
        grown = [self._grown(box) for box in boxes if self._holds_text(box, cells)]
        quads = [_corners(box) for box in grown if min(box[1]) >= _THINNEST + 2]
        to_canvas = np.divide(placement.canvas, cells.shape, dtype=np.float32)[::-1]
        points = placement.to_image(np.array(quads, np.float32).reshape(-1, 4, 2) * to_canvas)
        inside = points.round().clip(0, np.array(placement.image[::-1], np.float32))
        return Texts(inside, ("",) * len(quads))

    def _holds_text(self, box: Any, cells: Array) -> bool:
        if min(box[1]) < _THINNEST:
            return False
        corners, last = cv2.boxPoints(box), np.array(cells.shape[::-1]) - 1
        left, top = first = np.floor(corners.min(axis=0)).clip(0, last).astype(int)
        right, bottom = np.ceil(corners.max(axis=0)).clip(0, last).astype(int)
        window = cells[top : bottom + 1, left : right + 1]
        covered = np.zeros(window.shape, np.uint8)
        cv2.fillPoly(covered, [(corners - first).astype(np.int32)], 1)
        return cv2.mean(window, covered)[0] >= self.box_threshold

    def _grown(self, box: Any) -> Any:
        center, (width, height), angle = box
        margins = self.unclip * width * height / (width + height)
        return center, (width + margins, height + margins), angle


def _corners(box: Any) -> list[list[float]]:
    """Clockwise from the top left."""
    by_x = sorted(cv2.boxPoints(box).tolist(), key=lambda point: point[0])
    left, right = (sorted(side, key=lambda point: point[1]) for side in (by_x[:2], by_x[2:]))
    return [left[0], right[0], right[1], left[1]]
