"""How pixel values become the numbers that a model expects."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from deployval.core.arrays import Array
from deployval.core.opencv import cv2
from deployval.recipes.placement import Placement

_Divisor = Annotated[float, Meta(gt=0)]


class Pixels(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """value = (pixel / divisor - mean) / std, with mean and std in the order of `order`."""

    order: Literal["rgb", "bgr", "gray"] = "rgb"
    divisor: _Divisor = 255
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[_Divisor, _Divisor, _Divisor] = (1, 1, 1)
    layout: Literal["nchw", "nhwc"] = "nchw"

    @property
    def channels(self) -> int:
        return 1 if self.order == "gray" else 3

    def planes_of(self, tensor: Array) -> Array:
        """One image in this layout, seen as channels x height x width."""
        return tensor if self.layout == "nchw" else tensor.transpose(2, 0, 1)

    def write(
        self,
        resized: Array,
        placement: Placement,
        padding: float | tuple[float, float, float] | None,
        out: Array,
    ) -> None:
        """Fill `out`, one float32 image in this layout, with no full-size copy in between."""
        planes, (rows, columns) = self.planes_of(out), placement.on_canvas
        tables, borders = _levels(self, padding)
        for channel, source in enumerate(self._planes(resized[placement.on_resized])):
            inside = planes[channel, rows, columns]
            # A table gives the same floats in one pass, which is slower than a lone division.
            several_passes = self.mean[channel] != 0 or self.std[channel] != 1
            in_rows = inside.strides[1] == 4 and min(inside.shape) > 1
            if several_passes and in_rows and source.dtype == np.uint8:
                cv2.LUT(source, tables[channel], inside)
            else:
                self.scale(source, channel, inside)
        planes[:, : rows.start] = planes[:, rows.stop :] = borders
        planes[:, rows, : columns.start] = planes[:, rows, columns.stop :] = borders

    def _planes(self, image: Array) -> list[Array]:
        if self.order == "gray":
            return [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)]
        planes = list(cv2.split(image))
        return planes[::-1] if self.order == "rgb" else planes

    def scale(self, source: Array, channel: int, out: Array) -> None:
        np.divide(source, np.float32(self.divisor), out=out, dtype=np.float32)
        if self.mean[channel] != 0:
            out -= np.float32(self.mean[channel])
        if self.std[channel] != 1:
            out /= np.float32(self.std[channel])


@lru_cache(maxsize=32)
def _levels(
    pixels: Pixels, padding: float | tuple[float, float, float] | None
) -> tuple[Array, Array]:
    """For each channel, what the 256 pixel values become, and what the padding does."""
    tables = np.tile(np.arange(256, dtype=np.float32), (pixels.channels, 1))
    borders = np.zeros((pixels.channels, 1, 1), np.float32)
    for channel, table in enumerate(tables):
        pixels.scale(table, channel, table)
        if padding is not None:
            pixels.scale(np.full(3, padding, np.float32)[channel], channel, borders[channel])
    return tables, borders


IMAGENET = Pixels(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
IMAGENET_BGR = Pixels(order="bgr", mean=IMAGENET.mean[::-1], std=IMAGENET.std[::-1])
