"""How an image is brought to the model's input size. Sizes are height, width."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.core.opencv import cv2
from deployval.recipes.part import Part
from deployval.recipes.placement import Placement

Side = Annotated[int, Meta(ge=1, le=16384)]
Filter = Literal["cv-linear", "cv-area", "cv-cubic", "cv-nearest", "pil-bilinear", "pil-bicubic"]

_ROUNDINGS: dict[str, Callable[[float], int]] = {"ceil": math.ceil, "round": round, "floor": int}


def resample(image: Array, size: Size, filter: Filter) -> Array:
    if image.shape[:2] == size:
        return image
    library, name = filter.split("-")
    if library == "cv":
        return cv2.resize(image, size[::-1], interpolation=getattr(cv2, f"INTER_{name.upper()}"))
    from PIL import Image as Pillow

    return np.asarray(Pillow.fromarray(image).resize(size[::-1], Pillow.Resampling[name.upper()]))


class Resize(Part, frozen=True, kw_only=True):
    """`size` is None for the model's own fixed size."""

    size: tuple[Side, Side] | None = None
    filter: Filter = "cv-linear"

    @property
    def varies(self) -> bool:
        """Whether the canvas depends on the image, so that images cannot share a batch."""
        return False

    @property
    def padding(self) -> float | tuple[float, float, float] | None:
        """The pixel value around the image, before scaling; None is zero after it."""
        return None

    @property
    def canvas(self) -> Size:
        if self.size is None:
            raise RecipeError("Neither the model nor its recipe fixes the input size: pass imgsz.")
        return self.size

    def place(self, image: Size) -> Placement:
        raise NotImplementedError

    def apply(self, image: Image) -> tuple[Array, Placement]:
        """The resized image, still BGR 0-255 and not yet padded or cropped."""
        placement = self.place((image.shape[0], image.shape[1]))
        return resample(image, placement.resized, self.filter), placement


class Stretch(Resize, frozen=True, kw_only=True, tag="stretch"):
    def place(self, image: Size) -> Placement:
        return Placement.of(image, self.canvas, self.canvas)


class Letterbox(Resize, frozen=True, kw_only=True, tag="letterbox"):
    """Keep the aspect ratio, and pad the rest."""

    anchor: Literal["center", "top-left"] = "center"
    fill: float | tuple[float, float, float] | None = 114
    rounding: Literal["ceil", "round", "floor"] = "round"
    # Makers map boxes back by each side's real ratio, or by the one ratio before rounding.
    undo: Literal["per-axis", "ratio"] = "per-axis"

    @property
    def padding(self) -> float | tuple[float, float, float] | None:
        return self.fill

    def place(self, image: Size) -> Placement:
        canvas = self.canvas
        ratio = min(canvas[0] / image[0], canvas[1] / image[1])
        height, width = (
            max(1, min(_ROUNDINGS[self.rounding](side * ratio), room))
            for side, room in zip(image, canvas, strict=True)
        )
        centered = ((canvas[1] - width) // 2, (canvas[0] - height) // 2)
        offset = centered if self.anchor == "center" else (0, 0)
        placement = Placement.of(image, (height, width), canvas, offset)
        return replace(placement, scale=(ratio, ratio)) if self.undo == "ratio" else placement


class CenterCrop(Resize, frozen=True, kw_only=True, tag="center_crop"):
    """Bring the short side to size / crop_pct, and keep the middle."""

    crop_pct: Annotated[float, Meta(gt=0)] = 1.0

    def place(self, image: Size) -> Placement:
        canvas = self.canvas
        wanted = [int(side / self.crop_pct) for side in canvas]
        short = 0 if wanted[0] * image[1] >= wanted[1] * image[0] else 1
        height, width = (int(wanted[short] * side / image[short]) for side in image)
        offset = (-round((width - canvas[1]) / 2), -round((height - canvas[0]) / 2))
        return Placement.of(image, (height, width), canvas, offset)


class Original(Resize, frozen=True, kw_only=True, tag="original"):
    """Feed the image at its own size."""

    @property
    def varies(self) -> bool:
        return True

    def place(self, image: Size) -> Placement:
        return Placement.of(image, image, image)
