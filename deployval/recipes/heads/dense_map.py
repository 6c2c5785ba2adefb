"""One or a few numbers for every pixel, such as depth, normals or an alpha matte."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.maps import DenseMap
from deployval.core.opencv import cv2
from deployval.recipes.head import Head, Outputs, output_of
from deployval.recipes.placement import Placement
from deployval.recipes.sampling import onto_image

Layout = Literal["channels_first", "channels_last"]


class DenseMapHead(Head, frozen=True, kw_only=True, tag="dense_map"):
    """The output spans the canvas, at any resolution. It is activated, unpadded and resized."""

    output: str | int = 0
    layout: Layout = "channels_first"
    channels: Annotated[int, Meta(ge=1)] = 1
    activation: Literal["none", "sigmoid"] = "none"
    align_corners: bool = False
    encoding: Literal["inverse_depth", "depth", "log_depth"] | None = None  # for the task depth

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> DenseMap:
        planes = onto_image(self.planes(outputs), placement, self.align_corners)
        values = planes[0] if self.channels == 1 else planes.transpose(1, 2, 0)
        return DenseMap(values, encoding=self.encoding)

    def planes(self, outputs: Outputs) -> Array:
        """Activated, as channels x height x width over the canvas."""
        planes = planes_of(outputs, self.output, self.layout)
        if len(planes) != self.channels:
            raise RecipeError(
                f"The recipe expects {self.channels} channel(s) in output {self.output!r}, but "
                f"read as {self.layout} it has {len(planes)}. The recipe does not fit this model."
            )
        return map_sigmoid(planes) if self.activation == "sigmoid" else planes


def planes_of(outputs: Outputs, which: str | int, layout: Layout) -> Array:
    """An output as float32 channels x height x width. One channel needs no axis of its own."""
    output = output_of(outputs, which)
    if output.ndim == 2:
        planes = output[None]
    else:
        planes = output_of(outputs, which, rank=3)
        planes = planes if layout == "channels_first" else planes.transpose(2, 0, 1)
    return np.ascontiguousarray(planes, np.float32)


def map_sigmoid(logits: Array) -> Array:
    """In one buffer and with OpenCV's exp, which on a large map is far faster than NumPy's."""
    values = np.negative(logits, order="C").reshape(-1, logits.shape[-1])
    cv2.exp(values, values)
    values += 1
    return np.divide(1, values, out=values).reshape(logits.shape)
