"""A recipe: a frozen value that says how to feed a model and read its outputs."""

from __future__ import annotations

from msgspec import Struct

from deployval.recipes.head import Head
from deployval.recipes.pixels import Pixels
from deployval.recipes.resize import Resize


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str = "custom"
    task: str = "detect"
    resize: Resize
    pixels: Pixels = Pixels()
    head: Head
    names: tuple[str, ...] | None = None  # by class id; an empty one is a slot that is not used
