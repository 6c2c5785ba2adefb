"""Turn images into the arrays that a model takes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.recipes.functions import OwnPreprocess
from deployval.recipes.pixels import Pixels
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe, SideInput
from deployval_engines.protocol import TensorSpec

# Sizes are the canvas's, so boxes come out in canvas pixels like every other model's.
_USUAL_INPUTS: dict[str, SideInput] = {"orig_target_sizes": "width_height", "pixel_mask": "mask"}


@dataclass(frozen=True)
class Prepared:
    """An image that a loader has already stretched and scaled. It is fed as it is."""

    tensor: Array  # channels x height x width
    image_size: Size  # of the picture that it was made from

    @property
    def shape(self) -> tuple[int, int, int]:
        """As of the picture."""
        return (*self.image_size, 3)

    def mirrored(self) -> Prepared:
        return Prepared(self.tensor[..., ::-1], self.image_size)


def image_input(inputs: Sequence[TensorSpec]) -> TensorSpec:
    """The first input of rank 4 or of no declared rank; failing that, one with no batch axis."""
    candidates = [spec for spec in inputs if spec.name not in _USUAL_INPUTS]
    for rank in (4, 3):
        for spec in candidates:
            if spec.shape is None or len(spec.shape) == rank:
                return spec
    shapes = {spec.name: spec.shape for spec in inputs}
    raise RecipeError(f"No input of this model takes an image: {shapes}.")


def fixed_batch(inputs: Sequence[TensorSpec]) -> int | None:
    shape = image_input(inputs).shape
    if not shape:
        return None
    return shape[0] if len(shape) == 4 else 1


def fixed_size(inputs: Sequence[TensorSpec], layout: str = "nchw") -> Size | None:
    shape = image_input(inputs).shape or (None,) * 4
    height, width = shape[-2:] if layout == "nchw" else shape[-3:-1]
    return (height, width) if height and width else None


class Feeder:
    """Each thread reuses its own buffer: a feed is valid until that thread's next call."""

    def __init__(self, recipe: Recipe, inputs: Sequence[TensorSpec]) -> None:
        self._recipe = recipe
        self._input = image_input(inputs)
        self._local = threading.local()
        self._others = [spec for spec in inputs if spec is not self._input]
        self._contents = {**_USUAL_INPUTS, **(recipe.inputs or {})}
        if not isinstance(recipe.resize, OwnPreprocess):
            self._check()

    def __call__(
        self, images: Sequence[Image | Prepared], slots: int
    ) -> tuple[dict[str, Array], list[Placement]]:
        """A batch of `slots` images, of which those past `images` repeat the last."""
        if isinstance(self._recipe.resize, OwnPreprocess):
            return self._own_feed(self._recipe.resize, images, slots)
        placements = [self._write(image, slot, slots) for slot, image in enumerate(images)]
        if any(placement.canvas != placements[0].canvas for placement in placements):
            raise RecipeError("The images of one batch came out in several sizes. Use batch=1.")
        batch = self._local.buffer
        batch[len(images) :] = batch[len(images) - 1]
        if np.dtype(self._input.dtype).kind in "iu":
            np.rint(batch, out=batch)
        batch = batch.astype(self._input.dtype, copy=False)
        feed = {self._input.name: batch[0] if len(self._input.shape or ()) == 3 else batch}
        padded = placements + placements[-1:] * (slots - len(images))
        for spec in self._others:
            values = [_side_input(self._contents[spec.name], spec, place) for place in padded]
            feed[spec.name] = np.array(values, spec.dtype)
        return feed, placements

    def _own_feed(
        self, own: OwnPreprocess, images: Sequence[Image | Prepared], slots: int
    ) -> tuple[dict[str, Array], list[Placement]]:
        name = self._input.name
        each = [
            {name: i.tensor} if isinstance(i, Prepared) else own.inputs(i, name) for i in images
        ]
        each += each[-1:] * (slots - len(images))
        ranks = {spec.name: len(spec.shape or ()) for spec in (self._input, *self._others)}
        feed = {}
        for key, first in each[0].items():
            # An array that already has the input's rank has its batch axis, or needs none.
            join = np.concatenate if first.ndim == ranks.get(key) else np.stack
            feed[key] = join([inputs[key] for inputs in each])
        sizes = [(image.shape[0], image.shape[1]) for image in images]
        return feed, [Placement.of(size, own.size or size, own.size or size) for size in sizes]

    def _write(self, image: Image | Prepared, slot: int, slots: int) -> Placement:
        resize, pixels = self._recipe.resize, self._recipe.pixels
        if not isinstance(image, Prepared):
            resized, placement = resize.apply(image)
            out = self._buffer(slots, placement.canvas)[slot]
            pixels.write(resized, placement, resize.padding, out)
            return placement
        if image.tensor.ndim != 3 or len(image.tensor) != pixels.channels:
            raise RecipeError(
                f"A preprocessed image has shape {list(image.tensor.shape)}, but the model takes "
                f"[{pixels.channels}, height, width]."
            )
        canvas = image.tensor.shape[1], image.tensor.shape[2]
        pixels.planes_of(self._buffer(slots, canvas)[slot])[:] = image.tensor
        return Placement.of(image.image_size, canvas, canvas)

    def _buffer(self, slots: int, canvas: Size) -> Array:
        pixels = self._recipe.pixels
        first = pixels.layout == "nchw"
        shape = (slots, pixels.channels, *canvas) if first else (slots, *canvas, pixels.channels)
        buffer = getattr(self._local, "buffer", None)
        if buffer is None or buffer.shape != shape:
            buffer = self._local.buffer = np.empty(shape, np.float32)
        return buffer

    def _check(self) -> None:
        recipe, pixels, spec = self._recipe, self._recipe.pixels, self._input
        others = [other.name for other in self._others]
        if unfed := [name for name in others if name not in self._contents]:
            raise RecipeError(
                f"The recipe {recipe.name!r} has nothing to feed to {unfed}. Under `inputs` in a "
                f"YAML recipe, give each one of: {', '.join(get_args(SideInput))}."
            )
        if absent := [name for name in recipe.inputs or () if name not in others]:
            raise RecipeError(
                f"The recipe feeds {absent}, but the model's other inputs are {others}."
            )
        if np.dtype(spec.dtype).kind in "iu":
            _check_whole_pixels(pixels, spec)
        channels = spec.shape[-3 if pixels.layout == "nchw" else -1] if spec.shape else None
        if channels not in (None, pixels.channels):
            raise RecipeError(
                f"Input {spec.name!r} has shape {list(spec.shape or ())}, but the recipe feeds "
                f"{pixels.order} as {pixels.layout}. Check pixels.order and pixels.layout."
            )


def _check_whole_pixels(pixels: Pixels, spec: TensorSpec) -> None:
    ends = (np.array([[0], [255]]) / pixels.divisor - pixels.mean) / pixels.std
    room = np.iinfo(spec.dtype)
    if np.ptp(ends) < 64 or ends.min() < room.min - 0.5 or ends.max() > room.max + 0.5:
        raise RecipeError(
            f"Input {spec.name!r} is {spec.dtype}, but the recipe's pixels go from "
            f"{ends.min():.4g} to {ends.max():.4g}. Set pixels.divisor to 1"
            f"{', and pixels.mean to 128' if room.max < 255 else ', with no mean or std'}."
        )


def _side_input(content: SideInput, spec: TensorSpec, placement: Placement) -> Array:
    if content == "ones":
        return np.ones([side or 1 for side in (spec.shape or (1, 2))[1:]])
    if content != "mask":
        return np.array(placement.canvas[:: -1 if content == "width_height" else 1])
    mask = np.zeros(placement.canvas, np.uint8)
    mask[placement.on_canvas] = 1
    # Some exports freeze the mask at a small size, which the model then scales to its features.
    frozen = (spec.shape or (None, None))[-2:]
    rows, columns = (
        np.arange(wanted or side) * side // (wanted or side)
        for wanted, side in zip(frozen, placement.canvas, strict=True)
    )
    return mask[rows][:, columns] if any(frozen) else mask
