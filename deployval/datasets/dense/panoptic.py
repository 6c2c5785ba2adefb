"""COCO's panoptic format: a PNG of segment ids for each image, and a JSON that explains them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct

from deployval.core.arrays import Array, Size
from deployval.core.class_names import tidy_name
from deployval.core.errors import DatasetError, abridged
from deployval.core.files import read_json
from deployval.core.maps import LabelMap, joint_runs
from deployval.datasets import paths
from deployval.datasets.coco_file import CocoImage
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest, ImageEntry, Problem
from deployval.datasets.dense import Pair, open_split

_ID_LIMIT = 1 << 24


class Segment(Struct, gc=False):
    id: int
    category_id: int
    iscrowd: bool | int | None = None


class Annotation(Struct):
    image_id: int | str
    file_name: str
    segments_info: list[Segment]


class Category(Struct):
    id: int
    name: str
    isthing: bool | int


class Document(Struct):
    images: list[CocoImage]
    annotations: list[Annotation]
    categories: list[Category]


@dataclass(frozen=True)
class PanopticLabels:
    images: Sequence[Path]
    maps: Sequence[Path]
    segments: Sequence[Array]  # for each image, rows of id, class and crowd by id; void is first

    def truth(self, index: int, size: Size) -> LabelMap:
        path, segments = self.maps[index], self.segments[index]
        colors = Pair(self.images[index], size, (path,)).read()
        if colors.ndim != 3 or colors.dtype != np.uint8:
            raise DatasetError(f"{path} is not an 8-bit color PNG of R + 256 G + 65536 B ids.")
        (red, green, blue), lengths = joint_runs(*(colors[..., channel] for channel in range(3)))
        ids = red + green.astype(np.int32) * 256 + blue.astype(np.int32) * 65536
        if odd := set(np.unique(ids).tolist()).symmetric_difference(segments[:, 0].tolist()) - {0}:
            raise DatasetError(
                f"{path} and its segments_info do not have the same segments: only one of them "
                f"has {abridged(sorted(odd))}. Export both again."
            )
        places = np.searchsorted(segments[:, 0], ids).astype(np.min_scalar_type(len(segments)))
        return LabelMap(places.repeat(lengths).reshape(size), segments[:, 1], segments[:, 2] > 0)

    def target_files(self, index: int) -> Sequence[Path]:
        return (self.maps[index],)

    def labeled_classes(self) -> frozenset[int]:
        return frozenset(np.concatenate(self.segments)[:, 1].tolist()) - {-1}

    def digest(self) -> bytes:
        return hashlib.sha256(np.concatenate(self.segments).astype("<i4").tobytes()).digest()


def read(request: DatasetRequest) -> Dataset:
    source = paths.find_data(request.data)
    config = find_config(source)
    if config:
        file, maps, images = _configured(config, request)
    elif found := _stock_file(source, request.split):
        file, maps = found, found.with_suffix("")
        images = paths.given_images(request) or _stock_images(found)
    elif request.allow_unlabeled:
        return open_split(request).unlabeled()
    else:
        raise DatasetError(
            f"{source} is not a panoptic dataset. Pass a YAML with `annotations` and "
            f"`panoptic_dir`, or a folder with annotations/panoptic_{request.split}2017.json."
        )
    document = read_json(file, DatasetError, Document, strict=False)
    categories = _in_class_order(document.categories, config.names() if config else (), file)
    entries, labels, problems = _labeled(document, categories, file, images, maps)
    names = tuple(category.name for category in categories)
    ids = tuple(category.id for category in categories)
    traits = {"things": [index for index, category in enumerate(categories) if category.isthing]}
    origin = config.file if config else file
    return Dataset(origin, "coco panoptic", images, entries, labels, names, ids, traits, problems)


def _configured(config: DatasetConfig, request: DatasetRequest) -> tuple[Path, Path, Path]:
    """The JSON, the folder of its PNGs and that of the images."""
    stated = config.for_split("annotations", request.split)
    if not stated:
        raise DatasetError(f"{config.file} has no `annotations` for the split {request.split}.")
    file = config.locate(stated, "annotations")
    folder = config.for_split("panoptic_dir", request.split)
    maps = config.locate(folder, "panoptic_dir") if folder else file.with_suffix("")
    images = [given] if (given := paths.given_images(request)) else []
    images = images or config.split_sources(request.split)
    if len(images) > 1 or not images[0].is_dir():
        raise DatasetError(f"{config.file}: `{request.split}` must be one folder of images.")
    return file, maps, images[0]


def _stock_file(source: Path, split: str) -> Path | None:
    if source.suffix.lower() == ".json":
        return source
    names = (f"panoptic_{split}2017.json", f"panoptic_{split}.json")
    return paths.child(paths.child(source, "annotations") or source, *names)


def _stock_images(file: Path) -> Path:
    split, root = file.stem.removeprefix("panoptic_"), file.parent.parent
    places = [root / "images" / split, root / split, file.parent / "images", root / "images"]
    return paths.first_existing(places, f"the images of {file}", "Name their folder as `images`.")


def _in_class_order(stated: list[Category], names: Sequence[str], file: Path) -> list[Category]:
    categories = [Category(c.id, tidy_name(c.name), c.isthing) for c in stated]
    for values in ([c.id for c in categories], [c.name for c in categories]):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise DatasetError(f"{file} lists these categories twice: {abridged(repeated)}.")
    if not names or names == tuple(map(str, range(len(categories)))):
        return sorted(categories, key=lambda category: category.id)
    by_name = {category.name: category for category in categories}
    if unnamed := by_name.keys() - set(names):
        raise DatasetError(
            f"{file} has categories that the YAML's `names` lack: {abridged(sorted(unnamed))}."
        )
    return [by_name.get(name, Category(-1, name, False)) for name in names]


def _labeled(
    document: Document, categories: Sequence[Category], file: Path, folder: Path, maps: Path
) -> tuple[list[ImageEntry], PanopticLabels, tuple[Problem, ...]]:
    classes = {category.id: index for index, category in enumerate(categories)}
    annotations = {str(entry.image_id): entry for entry in document.annotations}
    listed = Counter(str(image.id) for image in document.images)
    counts = Counter(str(entry.image_id) for entry in document.annotations)
    odd = [name for name in listed | counts if listed[name] != 1 or counts[name] > 1]
    if odd or not annotations:
        raise DatasetError(
            f"{file} must list each image once, with one annotation. That is not so for the "
            f"image ids: {abridged(odd) or 'all'}."
        )
    finder, entries, files, segments, problems = paths.FileFinder(), [], [], [], []

    def located(root: Path, name: str) -> Path:
        path = paths.absolute(root / paths.user_path(name))
        return Path(finder.find(path) or path)

    ordered = sorted(document.images, key=lambda image: (isinstance(image.id, str), image.id))
    for index, image in enumerate(ordered):
        size = (int(image.height), int(image.width)) if image.height and image.width else None
        name = paths.user_path(image.file_name).as_posix()
        entries.append(ImageEntry(image.id, name, located(folder, name), size))
        annotation = annotations.get(str(image.id), Annotation(image.id, "", []))
        files.append(located(maps, annotation.file_name))
        fault = _fault(annotation, classes, files[-1])
        if fault:
            problems.append(Problem(str(file), f"image {image.id} {fault}", index=index))
        usable = () if fault else annotation.segments_info
        rows = sorted((s.id, classes[s.category_id], bool(s.iscrowd)) for s in usable)
        segments.append(np.array([(0, -1, 0), *rows], np.int32))
    labels = PanopticLabels([entry.path for entry in entries], files, segments)
    return entries, labels, (*paths.missing_images(entries), *problems)


def _fault(annotation: Annotation, classes: Mapping[int, int], png: Path) -> str | None:
    ids = [segment.id for segment in annotation.segments_info]
    if not annotation.file_name:
        return "has no annotation."
    if unknown := {s.category_id for s in annotation.segments_info} - classes.keys():
        return f"has segments of unknown categories: {abridged(sorted(unknown))}."
    if len(set(ids)) < len(ids) or not all(0 < number < _ID_LIMIT for number in ids):
        return f"has segment ids that repeat or are not 1 to {_ID_LIMIT - 1}: {abridged(ids)}."
    return None if png.is_file() else f"has no map: {png} is missing."
