"""How lines of text are cut out for a recognizer, and how its CTC output becomes text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.core.files import read_text
from deployval.core.opencv import cv2
from deployval.core.yaml_files import read_yaml
from deployval.recipes.pixels import Pixels
from deployval.recipes.placement import Placement
from deployval.recipes.resize import Side
from deployval_engines.protocol import EngineInfo

_UPRIGHT_RATIO = 1.5  # a region this much taller than wide is a vertical line


class LineReading(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A side that the recognizer fixes takes the place of the setting here."""

    height: Side = 48
    min_width: Side = 320  # shorter lines are padded, with zeros after scaling
    max_width: Side = 3200  # longer ones are squeezed
    batch: Annotated[int, Meta(ge=1, le=1024)] = 6  # lines of one image that share a width
    pixels: Pixels = Pixels(order="bgr", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    output: str | int = 0  # lines x steps x classes, of which class 0 is the blank
    logits: bool = False
    characters: str | None = None  # from class 1 on; None to take them from the recognizer

    def width_for(self, lines: Sequence[Image], height: int) -> int:
        longest = max(line.shape[1] / line.shape[0] for line in lines)
        return min(max(int(height * longest), self.min_width), self.max_width)

    def tensor(self, lines: Sequence[Image], slots: int, canvas: Size) -> Array:
        channels = self.pixels.channels
        shape = (channels, *canvas) if self.pixels.layout == "nchw" else (*canvas, channels)
        batch = np.zeros((slots, *shape), np.float32)
        for line, out in zip(lines, batch, strict=False):
            width = min(math.ceil(canvas[0] * (line.shape[1] / line.shape[0])), canvas[1])
            placement = Placement.of(line.shape[:2], (canvas[0], width), canvas)
            self.pixels.write(cv2.resize(line, (width, canvas[0])), placement, None, out)
        return batch


def cut_line(image: Image, quad: Array) -> Image | None:
    """The quadrilateral as a level strip; None if it is thinner than a pixel."""
    top, right, bottom, left = np.linalg.norm(quad - quad[[1, 2, 3, 0]], axis=1)
    width, height = int(max(top, bottom)), int(max(left, right))
    if not width or not height:
        return None
    strip = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    matrix = cv2.getPerspectiveTransform(quad, strip)
    line = cv2.warpPerspective(
        image, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    is_vertical = height >= _UPRIGHT_RATIO * width
    return cv2.rotate(line, cv2.ROTATE_90_COUNTERCLOCKWISE) if is_vertical else line


def spelled(classes: Array, scores: Array, characters: Sequence[str]) -> tuple[str, float]:
    """From each step's best class and its probability: the text, and its mean probability."""
    kept = classes > 0
    kept[1:] &= classes[1:] != classes[:-1]
    text = "".join(characters[number - 1] for number in classes[kept].tolist())
    return text, float(scores[kept].mean()) if text else 0.0


def characters_of(reading: LineReading, recognizer: EngineInfo) -> tuple[str, ...]:
    if reading.characters:
        return tuple(reading.characters)
    if text := recognizer.metadata.get("character"):
        return _lines(text)
    if recognizer.files:
        model = Path(recognizer.files[0])
        if model.with_suffix(".txt").is_file():
            return _lines(read_text(model.with_suffix(".txt"), RecipeError))
        if listed := _paddle_characters(model.parent / "inference.yml"):
            return listed
    raise RecipeError(
        "The recognizer's characters are not known. Save its dictionary, a character a line, "
        "beside it with the same name and the ending .txt, keep PaddleOCR's inference.yml beside "
        "it, or give them in a recipe, under head: reading: characters."
    )


def _lines(text: str) -> tuple[str, ...]:
    # Not splitlines or strip: a character may be a space, or another kind of line break.
    return tuple(text.replace("\r\n", "\n").rstrip("\n").split("\n"))


def _paddle_characters(file: Path) -> tuple[str, ...]:
    settings = read_yaml(file, RecipeError, scalars_as_text=True) if file.is_file() else None
    for key in ("PostProcess", "character_dict"):
        settings = settings.get(key) if isinstance(settings, dict) else None
    is_list = isinstance(settings, list) and all(isinstance(item, str) for item in settings)
    return tuple(settings) if settings and is_list else ()
