"""Images with their truth and predictions drawn on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from deployval.core.arrays import Image
from deployval.report.analytics.marks import Mark, resized
from deployval.report.plots.canvas import write_image
from deployval.report.plots.fonts import font_file_for

_SIDES = (640, 1600)  # the longer side is brought into this range, so that text can be read


def picture_name(prefix: str, image_name: str) -> str:
    return f"{prefix}_{PurePosixPath(image_name).stem[:60]}.jpg"


def worst_name(rank: int, errors: int, image_name: str) -> str:
    return picture_name(f"{rank:02d}_err{errors}", image_name)


def save_picture(image: Image, marks: Sequence[Mark], path: Path) -> None:
    import PIL.Image
    from PIL.ImageDraw import Draw

    pixels = resized(image, int(np.clip(max(image.shape), *_SIDES)))
    scale = max(pixels.shape) / max(image.shape)
    picture = PIL.Image.fromarray(np.ascontiguousarray(pixels[..., ::-1]))
    pen, unit = Draw(picture), max(pixels.shape) / _SIDES[0]
    ordered = sorted(marks, key=lambda mark: not mark.faint)
    for mark in ordered:
        width = round(unit * (1 if mark.faint else 2))
        for outline in mark.outlines:
            points = (np.concatenate([outline, outline[:1]]) * scale).ravel().tolist()
            pen.line(points, mark.color, width)
        for x, y in np.reshape(mark.dots, (-1, 2)) * scale:
            pen.ellipse((x - width - 1, y - width - 1, x + width + 1, y + width + 1), mark.color)
    taken: list[tuple[float, ...]] = []
    for mark in reversed(ordered):
        if mark.text and not mark.faint:
            _write(pen, mark, scale, round(12 * unit), picture.size, taken)
    write_image(picture, path, "JPEG", quality=88, subsampling=0)


def _write(
    pen: Any, mark: Mark, scale: float, size: int, bounds: tuple[int, int], taken: list[Any]
) -> None:
    """A text that would cover an earlier one is left out: in a crowd, none could be read."""
    font = _font(None if mark.text.isascii() else font_file_for(mark.text), size)
    width, height = font.getlength(mark.text) + 4, size + 3
    x, top, _, bottom = (0, 0, 0, bounds[1]) if mark.box is None else mark.box * scale
    x = max(min(x, bounds[0] - width), 0)
    y = max(min(bottom if mark.is_truth else top - height, bounds[1] - height), 0)
    plate = (x, y, x + width, y + height)
    if not any(x < x2 and x1 < plate[2] and y < y2 and y1 < plate[3] for x1, y1, x2, y2 in taken):
        taken.append(plate)
        pen.rectangle(plate, mark.color)
        pen.text((x + 2, y + size - 1), mark.text, "white", font, anchor="ls")


@cache
def _font(file: str | None, size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
