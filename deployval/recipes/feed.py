"""Turn images into the arrays that a model takes."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
from deployval_engines.protocol import TensorSpec


def image_input(inputs: Sequence[TensorSpec]) -> TensorSpec:
    images = [spec for spec in inputs if spec.shape is None or len(spec.shape) == 4]
    if not images:
        shapes = {spec.name: spec.shape for spec in inputs}
        raise RecipeError(f"No input of this model takes a batch of images: {shapes}.")
    return images[0]


def fixed_batch(inputs: Sequence[TensorSpec]) -> int | None:
    shape = image_input(inputs).shape
    return shape[0] if shape else None


def fixed_size(inputs: Sequence[TensorSpec], layout: str = "nchw") -> Size | None:
    shape = image_input(inputs).shape or (None,) * 4
    height, width = shape[2:] if layout == "nchw" else shape[1:3]
    return (height, width) if height and width else None


class Feeder:
    """Each thread reuses its own buffer: a feed is valid until that thread's next call."""

    def __init__(self, recipe: Recipe, inputs: Sequence[TensorSpec]) -> None:
        self._recipe = recipe
        self._input = image_input(inputs)
        self._local = threading.local()
        others = [spec.name for spec in inputs if spec is not self._input]
        if others:
            raise RecipeError(f"The recipe {recipe.name!r} has nothing to feed to {others}.")
        if np.dtype(self._input.dtype).kind in "iu" and recipe.pixels.divisor != 1:
            raise RecipeError(
                f"Input {self._input.name!r} is {self._input.dtype}, but the recipe scales the "
                "pixels. Set pixels.divisor to 1."
            )

    def __call__(
        self, images: Sequence[Image], slots: int
    ) -> tuple[dict[str, Array], list[Placement]]:
        """A batch of `slots` images, of which those past `images` repeat the last."""
        resize, pixels = self._recipe.resize, self._recipe.pixels
        placements = []
        for slot, image in enumerate(images):
            resized, placement = resize.apply(image)
            batch = self._buffer(slots, placement.canvas)
            pixels.write(resized, placement, resize.padding, batch[slot])
            placements.append(placement)
        batch[len(images) :] = batch[len(images) - 1]
        return {self._input.name: batch.astype(self._input.dtype, copy=False)}, placements

    def _buffer(self, slots: int, canvas: Size) -> Array:
        pixels = self._recipe.pixels
        first = pixels.layout == "nchw"
        shape = (slots, pixels.channels, *canvas) if first else (slots, *canvas, pixels.channels)
        buffer = getattr(self._local, "buffer", None)
        if buffer is None or buffer.shape != shape:
            buffer = self._local.buffer = np.empty(shape, np.float32)
        return buffer
