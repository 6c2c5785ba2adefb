"""How an image is brought to the model's input size. Sizes are height, width."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, structs

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.core.opencv import cv2
from deployval.recipes.part import Part
from deployval.recipes.placement import Placement

Side = Annotated[int, Meta(ge=1, le=16384)]
Filter = Literal[
    "cv-linear",
    "cv-area",
    "cv-cubic",
    "cv-nearest",
    "cv-lanczos4",
    "cv-auto",  # area to shrink, linear to enlarge
    "cv-warp",  # linear, with pixel 0 kept in place instead of the image's edge
    "float-linear",  # OpenCV's on floats: torch's interpolate, without antialiasing
    "float-cubic",
    "pil-bilinear",
    "pil-bicubic",
    "pil-nearest",
    "pil-lanczos",
    "pil-box",
    "pil-hamming",
]
Rounding = Literal["ceil", "round", "floor"]

_ROUNDINGS: dict[str, Callable[[float], int]] = {"ceil": math.ceil, "round": round, "floor": int}


def resample(image: Array, size: Size, filter: Filter) -> Array:
    if image.shape[:2] == size:
        return image
    library, name = filter.split("-")
    if library == "pil":
        from PIL import Image as Pillow

        method = Pillow.Resampling[name.upper()]
        return np.asarray(Pillow.fromarray(image).resize(size[::-1], method))
    if name == "warp":
        scales = np.diag([size[1] / image.shape[1], size[0] / image.shape[0], 1])
        return cv2.warpPerspective(image, scales, size[::-1])
    if name == "auto":
        name = "area" if max(size) < max(image.shape[:2]) else "linear"
    source = image.astype(np.float32) if library == "float" else image
    return cv2.resize(source, size[::-1], interpolation=getattr(cv2, f"INTER_{name.upper()}"))


def fitted(image: Size, room: Size, rounding: Rounding) -> tuple[Size, float]:
    """The largest size with the image's aspect that fits, and the ratio before rounding."""
    ratio = min(room[0] / image[0], room[1] / image[1])
    height, width = (
        max(1, min(_ROUNDINGS[rounding](side * ratio), most))
        for side, most in zip(image, room, strict=True)
    )
    return (height, width), ratio


class Resize(Part, frozen=True, kw_only=True):
    """`size` is None for the model's own fixed size."""

    size: tuple[Side, Side] | None = None
    filter: Filter = "cv-linear"
    # Some validators fit the image into `size` as they load it, and so resample it twice.
    prefit: Rounding | None = None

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

    def at(self, size: Size) -> Resize:
        """This rule at another size."""
        return structs.replace(self, size=size)

    def fixed_at(self, size: Size, masked: bool) -> Resize:
        """The nearest rule for a model that takes only this size, and perhaps a padding mask."""
        return self.at(size)

    def place(self, image: Size) -> Placement:
        raise NotImplementedError

    def apply(self, image: Image) -> tuple[Array, Placement]:
        """The resized image, still BGR 0-255 and not yet padded or cropped."""
        placement = self.place((image.shape[0], image.shape[1]))
        loaded = resample(image, self._loaded(placement.image), "cv-linear")
        return resample(loaded, placement.resized, self.filter), placement

    def _loaded(self, image: Size) -> Size:
        return fitted(image, self.canvas, self.prefit)[0] if self.prefit else image


class Stretch(Resize, frozen=True, kw_only=True, tag="stretch"):
    def place(self, image: Size) -> Placement:
        return Placement.of(image, self.canvas, self.canvas)


class Letterbox(Resize, frozen=True, kw_only=True, tag="letterbox"):
    """Keep the aspect ratio, and pad the rest."""

    anchor: Literal["center", "top-left"] = "center"
    fill: float | tuple[float, float, float] | None = 114
    rounding: Rounding = "round"
    longest: Side | None = None  # a cap on the resized sides, below the canvas's own
    # Makers map boxes back by each side's real ratio, or by the one ratio before rounding.
    undo: Literal["per-axis", "ratio"] = "per-axis"

    @property
    def padding(self) -> float | tuple[float, float, float] | None:
        return self.fill

    def place(self, image: Size) -> Placement:
        canvas = self.canvas
        height, width = (min(side, self.longest or side) for side in canvas)
        ratio = fitted(image, (height, width), self.rounding)[1]
        height, width = fitted(self._loaded(image), (height, width), self.rounding)[0]
        centered = ((canvas[1] - width) // 2, (canvas[0] - height) // 2)
        offset = centered if self.anchor == "center" else (0, 0)
        placement = Placement.of(image, (height, width), canvas, offset)
        return replace(placement, scale=(ratio, ratio)) if self.undo == "ratio" else placement


class CenterCrop(Resize, frozen=True, kw_only=True, tag="center_crop"):
    """Bring the image to size / crop_pct, and keep the middle."""

    crop_pct: Annotated[float, Meta(gt=0)] = 1.0
    fit: Literal["short", "both", "long"] = "short"  # the sides that are brought to it
    offset: Literal["round", "floor"] = "round"  # of the crop, where the excess is odd
    fill: float | tuple[float, float, float] | None = 0

    @property
    def padding(self) -> float | tuple[float, float, float] | None:
        return self.fill

    def place(self, image: Size) -> Placement:
        canvas = self.canvas
        resized = wanted = int(canvas[0] / self.crop_pct), int(canvas[1] / self.crop_pct)
        if self.fit == "long":
            resized = fitted(image, wanted, "round")[0]
        elif self.fit == "short":
            short = 0 if wanted[0] * image[1] >= wanted[1] * image[0] else 1
            whole = _ROUNDINGS["floor" if canvas[0] == canvas[1] else "round"]  # as timm does
            height, width = (whole(wanted[short] * side / image[short]) for side in image)
            resized = height, width
        y, x = (
            (room - side) // 2 if side < room else -_ROUNDINGS[self.offset]((side - room) / 2)
            for side, room in zip(resized, canvas, strict=True)
        )
        return Placement.of(image, resized, canvas, (x, y))


class ShortSide(Resize, frozen=True, kw_only=True, tag="short_side"):
    """Bring the short side to `size`, or less if the long side would pass `longest`."""

    longest: Side | None = 1333
    # "short": the short side is rounded and the long one cut down; "floor": both are cut down.
    rounding: Literal["short", "floor"] = "short"
    multiple: Side = 1  # resized sides are lowered to a multiple of this
    pad_to: Side = 1  # and then padded, right and below, to a multiple of this
    undo: Literal["per-axis", "ratio"] = "per-axis"

    @property
    def varies(self) -> bool:
        return True

    def at(self, size: Size) -> Resize:
        longest = self.longest and round(self.longest * min(size) / min(self.size or size))
        return structs.replace(self, size=size, longest=longest)

    def fixed_at(self, size: Size, masked: bool) -> Resize:
        if not masked and self.pad_to == 1:  # such a model has never seen padding
            return Stretch(size=size, filter=self.filter)
        return Letterbox(size=size, filter=self.filter, anchor="top-left", fill=None)

    def place(self, image: Size) -> Placement:
        short, long, wanted = min(image), max(image), min(self.canvas)
        ratio = min(wanted / short, (self.longest or math.inf) / long)
        if self.rounding == "floor":
            sides = int(short * ratio), int(long * ratio)
        else:
            exact = wanted if ratio == wanted / short else (self.longest or 0) * short / long
            sides = (
                (short, long)
                if round(exact) == short
                else (round(exact), int(exact * long / short))
            )
        height, width = (
            max(side - side % self.multiple, self.multiple)
            for side in (sides if image[0] <= image[1] else sides[::-1])
        )
        canvas = height + -height % self.pad_to, width + -width % self.pad_to
        placement = Placement.of(image, (height, width), canvas)
        return replace(placement, scale=(ratio, ratio)) if self.undo == "ratio" else placement


class CenterWarp(Resize, frozen=True, kw_only=True, tag="center_warp"):
    """A letterbox on black by one affine warp, so that the image need not start on a pixel."""

    def place(self, image: Size) -> Placement:
        canvas = self.canvas
        ratio = min(canvas[0] / image[0], canvas[1] / image[1])
        shift = (canvas[1] - image[1] * ratio) / 2, (canvas[0] - image[0] * ratio) / 2
        return Placement(image, canvas, canvas, (0, 0), (ratio, ratio), shift)

    def apply(self, image: Image) -> tuple[Array, Placement]:
        placement = self.place((image.shape[0], image.shape[1]))
        matrix = np.column_stack([np.diag(placement.scale), placement.shift])
        return cv2.warpAffine(image, matrix, placement.canvas[::-1]), placement


class Original(Resize, frozen=True, kw_only=True, tag="original"):
    """Feed the image at its own size."""

    @property
    def varies(self) -> bool:
        return True

    def at(self, size: Size) -> Resize:
        """Such models keep the aspect ratio, and pad with ImageNet's mean."""
        return Letterbox(size=size, filter=self.filter, anchor="top-left", fill=(124, 116, 104))

    def place(self, image: Size) -> Placement:
        return Placement.of(image, image, image)
