"""Images in the page. Each is stored once, and the browser draws the marks over it."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deployval.core.arrays import Image
from deployval.core.errors import DatasetError
from deployval.datasets.images import read_image
from deployval.report.analytics.marks import Mark, image_of, resized, text_length, text_plates
from deployval.runs.run import Run

PICTURES = 6
_SIDE, _SHEET_SIDE = 560, 1300
_MOST_MARKS = 300


@dataclass(frozen=True)
class Shape:
    color: str
    faint: bool
    path: str
    text: str
    at: tuple[int, int]


@dataclass(frozen=True)
class Picture:
    name: str
    note: str
    source: str
    size: tuple[int, int]  # width, height
    panels: Mapping[str, Sequence[Shape]]  # by caption


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    wide: bool  # one picture to a row


def picture(
    runs: Iterable[Run], place: int, note: str, panels: Mapping[str, Sequence[Mark]]
) -> Picture | None:
    """None if the image is not on this machine, where any of the runs saw it."""
    for run in runs:
        if (image := image_of(run, place)) is not None:
            source, size = _embedded(image, _SIDE)
            scale = max(size) / max(image.shape[:2])
            shapes = {name: list(_shapes(marks, scale, size)) for name, marks in panels.items()}
            return Picture(run.evidence.images[place].name, note, source, size, shapes)
    return None


def stored_sheets(run: Run) -> Iterator[Picture]:
    """What the validation drew of a task whose maps are not kept."""
    paths = (run.folder / "plots" / "worst").glob("[0-9]*_*.jpg")
    for path in itertools.islice(sorted(paths, key=_rank), PICTURES):
        try:
            source, size = _embedded(read_image(path)[0], _SHEET_SIDE)
        except DatasetError:
            continue
        yield Picture(path.stem.partition("_")[2], "", source, size, {"": []})


def _rank(path: Path) -> tuple[int, str]:
    return path.name.index("_"), path.name


def _embedded(image: Image, side: int) -> tuple[str, tuple[int, int]]:
    from deployval.core.opencv import cv2

    pixels = resized(image, side)
    content = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, 78))[1].tobytes()
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}", pixels.shape[1::-1]


def _shapes(marks: Sequence[Mark], scale: float, size: tuple[int, int]) -> Iterator[Shape]:
    shown = sorted(marks, key=lambda mark: mark.faint)[:_MOST_MARKS]
    plates = text_plates(shown, scale, size, lambda text: (8.4 * text_length(text) + 4, 18))
    for mark, plate in reversed(list(zip(shown, plates, strict=True))):
        outlines = [np.ravel(outline * scale).round().astype(int) for outline in mark.outlines]
        path = "".join(f"M{' '.join(map(str, points))}Z" for points in outlines)
        path += "".join(f"M{x * scale:.0f} {y * scale:.0f}m-2-2h4v4h-4Z" for x, y in mark.dots)
        at = (round(plate[0]) + 2, round(plate[3]) - 4) if plate else (0, 0)
        yield Shape(mark.color, bool(mark.faint), path, mark.text if plate else "", at)
