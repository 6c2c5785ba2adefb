"""A recipe: a frozen value that says how to feed a model and read its outputs."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from deployval.recipes.head import Head
from deployval.recipes.pixels import Pixels
from deployval.recipes.resize import Resize

# What a further input can be fed, for each image. "mask" is 1 on the image and 0 on the padding.
SideInput = Literal["width_height", "height_width", "mask", "ones"]


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str = "custom"
    task: str = "detect"
    resize: Resize
    pixels: Pixels = Pixels()
    inputs: dict[str, SideInput] | None = None  # for inputs other than the image, by name
    head: Head
    max_batch: Annotated[int, Meta(ge=1)] | None = None  # if a free batch axis has a hidden limit
    names: tuple[str, ...] | None = None  # by class id; an empty one is a slot that is not used
