"""Images with their truth and predictions drawn on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from deployval.core.arrays import Image
from deployval.report.analytics.marks import Mark, resized, text_plates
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
    _write_texts(pen, ordered[::-1], scale, round(12 * unit), picture.size)
    write_image(picture, path, "JPEG", quality=88, subsampling=0)


def _write_texts(
    pen: Any, marks: Sequence[Mark], scale: float, size: int, bounds: tuple[int, int]
) -> None:
    def font(text: str) -> Any:
        return _font(None if text.isascii() else font_file_for(text), size)

    plates = text_plates(marks, scale, bounds, lambda t: (font(t).getlength(t) + 4, size + 3))
    for mark, plate in zip(marks, plates, strict=True):
        if plate:
            pen.rectangle(plate, mark.color)
            pen.text((plate[0] + 2, plate[3] - 4), mark.text, "white", font(mark.text), anchor="ls")


@cache
def _font(file: str | None, size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
