"""Picture in, picture out. Resampling would change the job, so images are only padded and cut."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.maps import DenseMap
from deployval.recipes.head import Head, Outputs
from deployval.recipes.heads.dense_map import Layout, planes_of
from deployval.recipes.placement import Placement
from deployval.recipes.resize import Resize, Side


class Pad(Resize, frozen=True, kw_only=True, tag="pad"):
    """Mirror the image on, right and below, up to `size` or, without one, to a `multiple`."""

    multiple: Side = 1

    @property
    def varies(self) -> bool:
        return self.size is None

    def place(self, image: Size) -> Placement:
        height, width = image
        canvas = self.size or (height + -height % self.multiple, width + -width % self.multiple)
        if height > canvas[0] or width > canvas[1]:
            raise RecipeError(
                f"An image of {width}x{height} does not fit the model's input of "
                f"{canvas[1]}x{canvas[0]}, and shrinking it would change what is to be restored. "
                "Export the model with a larger or a free size, or cut the images into tiles."
            )
        return Placement(image, canvas, canvas, (0, 0), (1.0, 1.0))

    def apply(self, image: Image) -> tuple[Array, Placement]:
        placement = self.place((image.shape[0], image.shape[1]))
        below, right = np.subtract(placement.canvas, placement.image)
        if not below and not right:
            return image, placement
        margins = ((0, below), (0, right), (0, 0))
        if below < image.shape[0] and right < image.shape[1] and min(placement.image) > 1:
            return np.pad(image, margins, "reflect"), placement
        return np.pad(image, margins, "edge"), placement


class Restored(Head, frozen=True, kw_only=True, tag="restored"):
    """RGB from 0 to 1, as large as the canvas or a whole multiple of it."""

    output: str | int = 0
    layout: Layout = "channels_first"

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> DenseMap:
        planes = planes_of(outputs, self.output, self.layout)
        (height, width), (left, top) = placement.image, placement.offset
        factor = max(planes.shape[1] // placement.canvas[0], 1)
        if planes.shape != (3, placement.canvas[0] * factor, placement.canvas[1] * factor):
            raise RecipeError(
                f"For an input of {placement.canvas[1]}x{placement.canvas[0]}, output "
                f"{self.output!r} is {list(planes.shape)} as channels, height and width. Expected "
                "3 channels and a whole multiple of the input: check the head's layout, or give "
                "the resize rule `pad` the `multiple` that the model needs."
            )
        if placement.scale != (1, 1) or min(left, top) < 0:
            raise RecipeError(
                "The head `restored` needs images that are not resized: use the resize rule `pad`."
            )
        shown = planes[:, top * factor :, left * factor :][:, : height * factor, : width * factor]
        return DenseMap(shown.transpose(1, 2, 0))
