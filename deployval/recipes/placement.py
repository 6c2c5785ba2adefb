"""Where an image lies on the model's input, and the way back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array, Size


@dataclass(frozen=True)
class Placement:
    """canvas point = image point * scale + offset"""

    image: Size
    resized: Size
    canvas: Size
    offset: tuple[int, int]  # x, y; negative where the canvas crops the resized image
    scale: tuple[float, float]  # x, y
    shift: tuple[float, float] = (0, 0)  # a further offset, where a warp moved the pixels itself

    @staticmethod
    def of(image: Size, resized: Size, canvas: Size, offset: tuple[int, int] = (0, 0)) -> Placement:
        scale = (resized[1] / image[1], resized[0] / image[0])
        return Placement(image, resized, canvas, offset, scale)

    @property
    def on_canvas(self) -> tuple[slice, slice]:
        """The canvas's rows and columns that show the image."""
        x, y = self.offset
        return (
            slice(max(y, 0), min(y + self.resized[0], self.canvas[0])),
            slice(max(x, 0), min(x + self.resized[1], self.canvas[1])),
        )

    @property
    def on_resized(self) -> tuple[slice, slice]:
        """The resized image's rows and columns that the canvas shows."""
        (x, y), (rows, columns) = self.offset, self.on_canvas
        return slice(rows.start - y, rows.stop - y), slice(columns.start - x, columns.stop - x)

    def to_image(self, points: Array) -> Array:
        """Canvas pixels as image pixels. The last axis is x, y, or several such pairs."""
        pairs = points.shape[-1] // 2
        offset = np.add(self.offset * pairs, self.shift * pairs, dtype=np.float32)
        return (points - offset) / np.array(self.scale * pairs, np.float32)
