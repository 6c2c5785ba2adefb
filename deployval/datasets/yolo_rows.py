"""The rows of YOLO label files, parsed one by one and checked all at once."""

from __future__ import annotations

import functools
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError
from deployval.core.files import read_text
from deployval.datasets import paths
from deployval.datasets.columns import Ragged
from deployval.datasets.dataset import Problem

MAX_LABEL_BYTES = 64 * 1024**2
LOWEST, HIGHEST = -0.1, 1.1  # real files overshoot the image a little

KeypointShape = tuple[int, int]  # points, and values a point


@dataclass(frozen=True)
class RowForm:
    """Which counts of values after the class make a row, and how to say so."""

    fits: Callable[[Array], Array]
    expected: str
    keypoints: KeypointShape | None = None


def _is_polygon(counts: Array) -> Array:
    return (counts >= 6) & (counts % 2 == 0)


BOX_OR_POLYGON = RowForm(
    lambda counts: (counts == 4) | _is_polygon(counts), "`class cx cy w h`, or a polygon"
)
POLYGON = RowForm(_is_polygon, "a polygon, `class x1 y1 x2 y2 x3 y3 ...`")
CORNERS = RowForm(lambda counts: counts == 8, "four corners, `class x1 y1 x2 y2 x3 y3 x4 y4`")


def pose_form(shape: KeypointShape) -> RowForm:
    count = 4 + shape[0] * shape[1]
    expected = f"{count + 1}: `class cx cy w h` and keypoints of kpt_shape {list(shape)}"
    return RowForm(lambda counts: counts == count, expected, shape)


@dataclass(frozen=True)
class YoloRows:
    images: Array  # for each row, the index of its file
    lines: Array
    classes: Array
    coordinates: Ragged  # shares of the image's width and height

    def where(self, wanted: Array) -> YoloRows:
        images, lines, classes = self.images[wanted], self.lines[wanted], self.classes[wanted]
        return YoloRows(images, lines, classes, self.coordinates.where(wanted))


def find_label_files(images: Sequence[Path]) -> tuple[list[str | None], list[Path]]:
    """Each image's label file or None, and the label folders that were used or else tried."""
    by_folder: dict[str, list[tuple[int, str]]] = {}
    for index, image in enumerate(images):
        folder, name = os.path.split(image)
        by_folder.setdefault(folder, []).append((index, name))
    finder = paths.FileFinder()
    files: list[str | None] = [None] * len(images)
    used: list[Path] = []
    tried: list[Path] = []
    for folder, members in by_folder.items():
        image_stems = functools.cache(functools.partial(_image_stems, folder))
        for place in _label_folders(Path(folder)):
            tried.append(place)
            for index, name in members:
                files[index] = _label_file(finder, f"{place}{os.sep}", name, image_stems)
            if any(files[index] for index, _ in members):
                used.append(place)
                break
    return files, list(dict.fromkeys(used or tried))


def _label_file(
    finder: paths.FileFinder, prefix: str, image: str, image_stems: Callable[[], set[str]]
) -> str | None:
    """In any letter case, unless the file is named to the letter after another image."""
    for stem in (image.rpartition(".")[0], image):
        wanted = f"{prefix}{stem}.txt"
        if found := finder.find(wanted):
            if found == wanted:
                return found
            spelled = Path(found).stem
            if spelled == stem or spelled not in image_stems():
                return found
    return None


def _image_stems(folder: str) -> set[str]:
    files = paths.children(Path(folder))
    return {file.stem for file in files if file.suffix.lower() in paths.IMAGE_SUFFIXES}


def _label_folders(folder: Path) -> list[Path]:
    swapped = (paths.swap_component(folder, name, "labels") for name in ("images", "JPEGImages"))
    places = [*filter(None, swapped), folder, folder.parent / "labels" / folder.name]
    if folder.name.lower() in ("image", "img", "imgs"):
        places.append(folder.parent / "labels")
    return list(dict.fromkeys(places))


def read_rows(
    files: Sequence[str | None], class_count: int, form: RowForm
) -> tuple[YoloRows, list[Problem], Counter[str]]:
    """The sound rows, a problem for each of the others, and counts of what was passed over."""
    rows, problems, notes = _parse_files(files)
    sound = np.ones(len(rows.images), bool)
    for faulty, describe in _faults(rows, class_count, form):
        for row in np.flatnonzero(faulty & sound).tolist():
            index = int(rows.images[row])
            problems.append(Problem(str(files[index]), describe(row), int(rows.lines[row]), index))
        sound &= ~faulty
    rows = rows.where(sound)
    problems.sort(key=lambda problem: (problem.index, problem.line or 0))
    rows = YoloRows(rows.images, rows.lines, rows.classes.astype(np.int32), rows.coordinates)
    return rows, problems, notes


def _parse_files(files: Sequence[str | None]) -> tuple[YoloRows, list[Problem], Counter[str]]:
    images, lines, lengths = array("q"), array("q"), array("q")
    classes, values = array("d"), array("d")
    problems: list[Problem] = []
    notes: Counter[str] = Counter()
    for index, file in enumerate(files):
        try:
            text = read_text(file, DatasetError, MAX_LABEL_BYTES) if file else ""
        except DatasetError as failure:
            problems.append(paths.problem_from(failure, str(file), index))
            continue
        seen: set[tuple[float, ...]] = set()
        for number, line in enumerate(text.splitlines(), 1):
            try:
                row = _parse_line(line)
            except ValueError as failure:
                problems.append(Problem(str(file), str(failure), number, index))
                continue
            if row in seen:
                notes["repeated rows, counted once"] += 1
            elif row:
                seen.add(row)
                images.append(index)
                lines.append(number)
                lengths.append(len(row) - 1)
                classes.append(row[0])
                values.extend(row[1:])
    coordinates = Ragged.of(np.array(values), lengths)
    rows = YoloRows(np.array(images), np.array(lines), np.array(classes), coordinates)
    return rows, problems, notes


def _parse_line(line: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, line.split()))
    except ValueError:
        pass
    line = line.partition("#")[0].replace("\ufeff", "").replace('"', "")
    fields = line.replace(";", " ").split()
    decimal_commas = len(fields) >= 5 and "." not in line and all(f[-1] != "," for f in fields)
    if not decimal_commas and ",," in "".join(fields).strip(","):
        raise ValueError("a value between two commas is missing.")
    row = []
    for text in " ".join(fields).replace(",", "." if decimal_commas else " ").split():
        try:
            row.append(float(text))
        except ValueError:
            raise ValueError(
                f"{text[:40]!r} is not a number; a row is a class id and coordinates."
            ) from None
    return tuple(row)


Fault = tuple[Array, Callable[[int], str]]  # the rows that have it, and its message for one


def _faults(rows: YoloRows, class_count: int, form: RowForm) -> Iterator[Fault]:
    values, starts = rows.coordinates.values, rows.coordinates.starts
    counts = rows.coordinates.lengths
    classes, fitting = rows.classes, form.fits(counts)
    yield ~fitting, lambda row: _describe_count(int(counts[row]), form)
    yield (
        ~((classes >= 0) & (classes < class_count) & (classes == np.floor(classes))),
        lambda row: (
            f"class {classes[row]:g} is not one of the dataset's {class_count} classes, "
            f"0 to {class_count - 1}."
        ),
    )
    outside = ~((values >= LOWEST) & (values <= HIGHEST))
    if form.keypoints:
        point_count, width = form.keypoints
        places = starts[:-1][fitting, None] + 4 + np.arange(point_count * width)
        places = places.reshape(-1, point_count, width)
        points = values[places]
        unlabeled = points[..., 2] == 0 if width == 3 else (points < 0).any(axis=-1)
        outside[places[unlabeled & np.isfinite(points).all(axis=-1)]] = False
        if width == 3:
            outside[places[..., 2]] = False
            odd = np.zeros(len(counts), bool)
            odd[fitting] = ~np.isin(points[..., 2], (0, 1, 2)).all(axis=1)
            yield odd, lambda row: "a keypoint's third value must be 0, 1 or 2 (its visibility)."
    any_outside = np.zeros(len(counts), bool)
    any_outside[np.searchsorted(starts, np.flatnonzero(outside), side="right") - 1] = True
    flags = Ragged(outside, starts)
    yield any_outside, lambda row: _describe_outside(rows.coordinates[row][flags[row]][0])
    boxed = fitting & ((counts == 4) | bool(form.keypoints))
    negative = np.zeros(len(counts), bool)
    negative[boxed] = (values[starts[:-1][boxed, None] + [2, 3]] < 0).any(axis=1)
    yield negative, lambda row: "the box has a negative width or height."


def _describe_count(count: int, form: RowForm) -> str:
    hint = ""
    if count == 4:
        hint = " This is a plain box, which only a detector can be scored on."
    elif count == 5:
        hint = " A sixth value is usually a score, as in saved predictions."
    elif count > 5 and (count - 4) % 3 == 0 and count % 2 and not form.keypoints:
        hint = " Rows with keypoints are for a pose model."
    return f"the row has {count + 1} values; expected {form.expected}.{hint}"


def _describe_outside(value: float) -> str:
    if not np.isfinite(value):
        return f"a coordinate is {value}; expected a number from 0 to 1."
    return (
        f"the coordinate {value:g} lies outside the image. Coordinates are shares of its width "
        "and height, from 0 to 1; divide pixels by the image's size."
    )
