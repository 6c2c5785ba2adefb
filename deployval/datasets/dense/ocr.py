"""Images with their lines of text: images/<split>/ and labels/<split>.jsonl."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from deployval.core.arrays import Size
from deployval.core.errors import DatasetError
from deployval.core.files import MAX_JSON_BYTES, read_text
from deployval.core.texts import Texts
from deployval.datasets import paths
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest, Problem
from deployval.datasets.image_lists import list_images
from deployval.datasets.unlabeled import read_unlabeled

MAX_REGIONS = 20_000  # in one image
_MAX_COORDINATE = 1e6

_Point = tuple[float, float]


class _Region(msgspec.Struct):
    polygon: tuple[_Point, _Point, _Point, _Point]
    text: str | int


class _Line(msgspec.Struct):
    image: str
    regions: msgspec.Raw  # read apart, so that a fault in them is known to be this image's


@dataclass(frozen=True)
class TextLabels:
    truths: Sequence[Texts]

    def truth(self, index: int, size: Size) -> Texts:
        return self.truths[index]

    def target_files(self, index: int) -> Sequence[Path]:
        return ()

    def labeled_classes(self) -> frozenset[int]:
        return frozenset()

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for truth in self.truths:
            digest.update(ascii(truth.texts).encode() + truth.quads.astype("<f4").tobytes())
        return digest.digest()


def read(request: DatasetRequest) -> Dataset:
    source = paths.find_data(request.data)
    config = find_config(source) or DatasetConfig(source, {}, (source,))
    file = _label_file(config, request.split)
    if file is None:
        if request.allow_unlabeled and not config.values:
            return read_unlabeled(source, list_images([source]))
        raise DatasetError(
            f"{source} has no labels/{request.split}.jsonl. A dataset for the task ocr holds that "
            f"and images/{request.split}/."
        )
    folder = paths.given_images(request) or _image_folder(config, request.split)
    lines, problems = _lines_by_image(file, folder)
    if not lines:
        raise DatasetError(f"{file} labels no image. {problems[0] if problems else ''}".strip())
    images = sorted(lines, key=str)
    root, entries = paths.numbered_entries(images)
    truths = []
    for index, image in enumerate(images):
        try:
            truths.append(_truth(lines[image]))
        except DatasetError as failure:
            truths.append(Texts(np.zeros((0, 4, 2), np.float32), ()))
            problems.append(Problem(str(file), f"{failure}.", lines[image][-1][0], index))
    problems += paths.missing_images(entries)
    labels = TextLabels(truths)
    return Dataset(config.file, "text regions", root, entries, labels, problems=tuple(problems))


def _label_file(config: DatasetConfig, split: str) -> Path | None:
    for place in config.places(config.for_split("labels", split) or "labels", "labels"):
        if place.is_file():
            return place
        names = [f"{word}.jsonl" for word in paths.split_spellings(split)]
        if file := paths.child(paths.child(place.parent, place.name) or place, *names):
            return file
    return None


def _image_folder(config: DatasetConfig, split: str) -> Path:
    stated = config.for_split("images", split) or "images"
    spelled = (paths.child(place.parent, place.name) for place in config.places(stated, "images"))
    folder = next(filter(None, spelled), None) or config.locate(stated, "images")
    return paths.split_folder(folder, split) or folder


def _lines_by_image(
    file: Path, folder: Path
) -> tuple[dict[Path, list[tuple[int, _Line]]], list[Problem]]:
    lines: dict[Path, list[tuple[int, _Line]]] = {}
    problems, finder = [], paths.FileFinder()
    for number, text in _filled_lines(file):
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, RecursionError) as failure:
            expected = 'expected one {"image": ..., "regions": [...]} a line'
            problems.append(Problem(str(file), f"{failure}; {expected}.", number))
            continue
        image = paths.absolute(folder / paths.user_path(line.image))
        lines.setdefault(Path(finder.find(image) or image), []).append((number, line))
    return lines, problems


def _filled_lines(file: Path) -> Iterator[tuple[int, str]]:
    # Not splitlines: a text may hold other kinds of line break as they are.
    rows = enumerate(read_text(file, DatasetError, MAX_JSON_BYTES).split("\n"), start=1)
    return ((number, text) for number, text in rows if text.strip())


def _truth(lines: Sequence[tuple[int, _Line]]) -> Texts:
    number, line = lines[0]
    if len(lines) > 1:
        raise DatasetError(f"{line.image} is already labeled in line {number}. Join the two")
    try:
        regions = msgspec.json.decode(line.regions, type=list[_Region], strict=False)
    except msgspec.DecodeError as failure:
        raise DatasetError(
            f"{failure}; a region is a `polygon` of four [x, y] in pixels, and a `text`"
        ) from None
    if len(regions) > MAX_REGIONS:
        raise DatasetError(f"it has {len(regions):,} regions; the limit is {MAX_REGIONS:,}")
    quads = np.array([region.polygon for region in regions], np.float64).reshape(-1, 4, 2)
    if not (np.abs(quads) <= _MAX_COORDINATE).all():
        raise DatasetError(f"a corner is not a number of at most {_MAX_COORDINATE:,.0f} pixels")
    if quads.size and 0 < quads.max() <= 1:
        raise DatasetError("all corners lie between 0 and 1; expected pixels")
    return Texts(quads.astype(np.float32), tuple(str(region.text) for region in regions))
