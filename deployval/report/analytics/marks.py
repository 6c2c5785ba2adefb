"""What to draw on an image, for the JPEG files and the HTML report alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from unicodedata import east_asian_width

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import DatasetError
from deployval.core.evidence import Row
from deployval.core.masks import rle_to_runs
from deployval.core.predictions import Instances
from deployval.core.rotated import corner_points
from deployval.core.truths import InstanceTruth
from deployval.datasets.images import read_image
from deployval.report.analytics.matches import Matches
from deployval.runs.run import Run

GREEN, RED = "#00a83c", "#ec1c24"
OTHER_CLASS = "not in the dataset"
Plate = tuple[float, float, float, float]  # the corners of a text's background


@dataclass(frozen=True)
class Mark:
    """In the image's own pixels."""

    color: str
    text: str
    anchor: Array | None = None  # the point that the text starts at; by default a corner
    outlines: Sequence[Array] = ()  # closed, each n x 2
    dots: Sequence[Array] = ()
    is_truth: bool = False  # its text hangs below, clear of a matching prediction's
    faint: bool = False  # not what the picture is about


def match_marks(
    matches: Matches,
    names: Sequence[str],
    size: Size = (0, 0),
    *,
    labels: bool = True,
    scores: bool = True,
    stress_errors: bool = True,
) -> list[Mark]:
    """Truth in green and predictions in red. `size` is needed for masks only."""
    found, truth = matches.found, matches.truth
    texts = object_texts(found, names, labels, scores)
    truth_texts = [names[index] if labels else "" for index in truth.classes]
    return [
        *object_marks(truth, truth_texts, GREEN, matches.is_found & stress_errors, size),
        *object_marks(found, texts, RED, matches.is_right & stress_errors, size),
    ]


def object_texts(
    found: Instances, names: Sequence[str], labels: bool = True, scores: bool = True
) -> list[str]:
    return [
        " ".join([name_of(index, names)] * labels + [f"{score:.2f}"] * scores)
        for index, score in zip(found.classes, found.scores, strict=True)
    ]


def top_class_mark(row: Row, names: Sequence[str], color: str, scores: bool = True) -> Mark:
    score = f" {row['top_scores'][0, 0]:.2f}" if scores else ""
    return Mark(color, name_of(row["top_classes"][0, 0], names) + score)


def name_of(index: int, names: Sequence[str]) -> str:
    return names[index] if 0 <= index < len(names) else OTHER_CLASS


def object_marks(
    objects: Instances | InstanceTruth, texts: Sequence[str], color: str, faint: Array, size: Size
) -> list[Mark]:
    is_truth, marks = isinstance(objects, InstanceTruth), []
    for row, text in enumerate(texts):
        dots = []
        if objects.keypoints is not None:
            # A label's third value is its visibility, 0, 1 or 2; a prediction's, its confidence.
            dots = [point[:2] for point in objects.keypoints[row] if point[2] >= 0.5]
        outlines = _outlines(objects, row, size)
        points = np.concatenate(outlines or [objects.boxes[row].reshape(2, 2)])
        anchor = points[np.lexsort((points[:, 0], points[:, 1] * (-1 if is_truth else 1)))[0]]
        marks.append(Mark(color, text, anchor, outlines, dots, is_truth, faint[row]))
    return marks


def _outlines(objects: Instances | InstanceTruth, row: int, size: Size) -> list[Array]:
    if objects.masks is not None:
        from deployval.core.opencv import cv2

        runs = rle_to_runs(objects.masks[row])
        columns = np.repeat((np.arange(len(runs)) & 1).astype(np.uint8), runs)
        pixels = cv2.transpose(columns.reshape(size[::-1]))
        contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        return [cv2.approxPolyDP(contour, max(size) / 800, True)[:, 0] for contour in contours]
    if objects.rotated is not None:
        return list(corner_points(objects.rotated[[row]]))
    return [objects.boxes[row][[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)]


def text_plates(
    marks: Sequence[Mark],
    scale: float,
    bounds: tuple[int, int],
    measure: Callable[[str], tuple[float, float]],
) -> list[Plate | None]:
    """Where each text goes. One that would cover another is left out, or neither could be read."""
    plates: list[Plate | None] = []
    for mark in marks:
        if mark.faint or not mark.text:
            plates.append(None)
            continue
        width, height = measure(mark.text)
        x, y = (0, bounds[1] * mark.is_truth) if mark.anchor is None else mark.anchor * scale
        x = max(min(x, bounds[0] - width), 0)
        y = max(min(y if mark.is_truth else y - height, bounds[1] - height), 0)
        covers = (
            x < right and left < x + width and y < lower and upper < y + height
            for left, upper, right, lower in filter(None, plates)
        )
        plates.append(None if any(covers) else (x, y, x + width, y + height))
    return plates


def text_length(text: str) -> int:
    """East Asian characters are twice as wide."""
    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def resized(image: Image, longer_side: int) -> Image:
    from deployval.core.opencv import cv2

    scale = longer_side / max(image.shape[:2])
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def image_of(run: Run, place: int) -> Image | None:
    """None if it is not on this machine, or no longer has the size that was scored."""
    path = run.image_path(place)
    try:
        return read_image(path, run.evidence.images[place].size)[0] if path else None
    except DatasetError:
        return None
