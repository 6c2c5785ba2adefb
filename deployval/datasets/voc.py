"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.class_names import tidy_name
from deployval.core.errors import DatasetError, abridged
from deployval.core.files import read_limited, read_text
from deployval.datasets import paths
from deployval.datasets.columns import NoLabelsError, PixelLabels, box_areas
from deployval.datasets.dataset import Dataset, DatasetRequest, ImageEntry, Problem

MAX_XML_BYTES = 16 * 1024**2
_EDGES = ("xmin", "ymin", "xmax", "ymax")

VocObject = tuple[str, bool, list[float]]  # name, difficult, edges


@dataclass(frozen=True)
class VocLayout:
    root: Path
    annotations: Path
    images: Path


def find_layout(source: Path, request: DatasetRequest) -> VocLayout | None:
    """Annotations/ beside JPEGImages/ or images/, or XML files among the images."""
    devkit = paths.child(source, "VOCdevkit") or source
    years = [folder for folder in paths.children(devkit) if folder.name.startswith("VOC")]
    years = [folder for folder in years if (folder / "Annotations").is_dir()]
    if len(years) > 1:
        raise DatasetError(f"{source} holds {abridged(y.name for y in years)}. Pass one of them.")
    spellings = paths.split_spellings(request.split)
    for root in filter(None, (*years, paths.child(source, *spellings), source)):
        annotations = paths.child(root, "Annotations", "xmls", "labels") or root
        annotations = paths.child(annotations, *spellings) or annotations
        files = [file for file in paths.children(annotations) if file.suffix.lower() == ".xml"]
        if any(re.search(rb"<annotation[\s>]", paths.first_bytes(file)) for file in files):
            images = paths.child(root, "JPEGImages", "images") or root
            images = paths.given_images(request) or paths.child(images, *spellings) or images
            return VocLayout(root, annotations, images)
    return None


def read_voc(layout: VocLayout, request: DatasetRequest) -> Dataset:
    if request.task not in ("detect", "point"):
        raise NoLabelsError(f"{layout.root} is Pascal VOC, which has no {request.task} labels.")
    files = _Stems(layout.annotations, paths.list_files(layout.annotations, {".xml"}))
    pictures = _Stems(layout.images, paths.list_files(layout.images))
    if not pictures.held and request.needs_images:
        raise DatasetError(f"There are no images in {layout.images}. Name them with --images.")
    listed = _listed_stems(layout.root, request.split)
    columns = _Columns()
    entries: list[ImageEntry] = []
    problems: list[Problem] = []

    def add(stem: str, picture: Path | None, size: Size | None) -> None:
        path = picture or layout.images / f"{stem}.jpg"
        if not picture and request.needs_images:
            problems.append(Problem(str(path), paths.MISSING_IMAGE, index=len(entries)))
        name = path.relative_to(layout.images).as_posix()
        entries.append(ImageEntry(len(entries), name, path, size))

    in_order = sorted(files.held, key=lambda stem: (paths.folded(stem), stem))
    for stem in in_order if listed is None else sorted(listed):
        size, stated_name = None, ""
        file = files.find(stem, pictures) or layout.annotations / f"{stem}.xml"
        try:
            size, stated_name, objects = _parse(file)
            columns.extend(len(entries), objects)
        except DatasetError as failure:
            problems.append(paths.problem_from(failure, file, len(entries)))
        stated = paths.user_path(stated_name)
        picture = pictures.find(stem, files, stated.suffix)
        if not picture and not files.find(stated.stem, pictures):  # the XML file was renamed
            picture = pictures.find(stated.stem, files, stated.suffix)
        add(file.stem, picture, size)
    background = [] if listed is not None else pictures.apart_from({e.path for e in entries})
    for picture in background:
        add(picture.stem, picture, None)
    if not columns.images and not problems:
        raise NoLabelsError(f"The XML files in {layout.annotations} label no object.")
    names, labels = columns.finish(missing_files=len(background))
    ids = tuple(range(len(names)))
    return Dataset(layout.root, "voc", layout.images, entries, labels, names, ids, {}, (*problems,))


class _Stems:
    """Files by their path below a folder, without the suffix."""

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        self.held: dict[str, list[Path]] = {}
        self._spellings: dict[str, list[str]] = {}
        skip = len(str(folder)) + 1
        for file in reversed(files):  # the order of background images, which fingerprints hold
            stem = file.as_posix()[skip:].rpartition(".")[0]
            self.held.setdefault(stem, []).insert(0, file)
            self._spellings.setdefault(paths.folded(stem), []).insert(0, stem)

    def find(self, stem: str, partners: _Stems, suffix: str = "") -> Path | None:
        """In any letter case, unless `partners` shows that the two spellings are two images."""
        if stem not in self.held:
            twins = self._spellings.get(paths.folded(stem), ())
            free = (twin for twin in twins if not {stem, twin} <= partners.held.keys())
            stem = next(free, stem)
        files = self.held.get(stem, [])
        fitting = [file for file in files if file.suffix.lower() == suffix.lower()]
        return next(iter(fitting or files), None)

    def apart_from(self, claimed: set[Path]) -> list[Path]:
        return [files[0] for files in self.held.values() if claimed.isdisjoint(files)]


def _listed_stems(root: Path, split: str) -> set[str] | None:
    sets = paths.child(root, "ImageSets")
    folder = sets and (paths.child(sets, "Main") or sets)
    lists = [file for file in paths.children(folder) if file.is_file()] if folder else []
    if not folder or not lists:
        return None
    file = paths.child(folder, *(f"{s}.txt" for s in (*paths.split_spellings(split), "default")))
    if not file:
        held = abridged(file.name for file in lists if "_" not in file.name)
        raise DatasetError(f"{folder} has no {split}.txt. It holds: {held}.")
    lines = (line.strip().replace("\\", "/") for line in read_text(file, DatasetError).splitlines())
    stems = {_without_image_suffix(line) for line in lines if line and not line.startswith("#")}
    if outside := [stem for stem in stems if stem.startswith("/") or ".." in stem.split("/")]:
        raise DatasetError(f"{file} must list image names, not paths such as {outside[0]}.")
    return stems


def _without_image_suffix(line: str) -> str:
    stem, dot, suffix = line.rpartition(".")
    return stem if (dot + suffix).lower() in paths.IMAGE_SUFFIXES else line


class _Columns:
    def __init__(self) -> None:
        self.images, self.classes = array("q"), array("q")
        self.difficult, self.edges = array("b"), array("d")
        self.seen: dict[str, int] = {}

    def extend(self, index: int, objects: Sequence[VocObject]) -> None:
        for name, difficult, edges in objects:
            self.images.append(index)
            self.classes.append(self.seen.setdefault(name, len(self.seen)))
            self.difficult.append(difficult)
            self.edges.extend(edges)

    def finish(self, missing_files: int) -> tuple[tuple[str, ...], PixelLabels]:
        names = tuple(sorted(self.seen))
        places = {name: place for place, name in enumerate(names)}
        table = np.array([places[name] for name in self.seen], np.int32)
        boxes = np.array(self.edges).reshape(-1, 4)
        if _counts_from_one(boxes):
            boxes[:, :2] -= 1
        return names, PixelLabels(
            images=np.array(self.images),
            classes=table[np.array(self.classes)],
            boxes=boxes,
            areas=box_areas(boxes),
            crowd=np.array(self.difficult, bool),
            missing_files=missing_files,
        )


def _counts_from_one(boxes: Array) -> bool:
    """VOC numbers whole pixels from 1. Tools that do not give themselves away by 0 or fractions."""
    return bool(len(boxes) and boxes.min() >= 1 and (boxes % 1 == 0).mean() > 0.5)


class _PlainTree(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, whose entities are not expanded; remove it")


def _parse(file: Path) -> tuple[Size | None, str, list[VocObject]]:
    content = read_limited(file, DatasetError, MAX_XML_BYTES)
    try:
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_PlainTree()))
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, where Pascal VOC has <annotation>")
        height, width = (_number(root, f"size/{side}", 0) for side in ("height", "width"))
        size = (round(height), round(width)) if min(height, width) > 0 else None
        objects = [_object(node, n, size) for n, node in enumerate(root.findall("object"), 1)]
        _require_all_boxes_read(root, len(objects))
    except ElementTree.ParseError as failure:
        reason = str(failure).partition(":")[0]
        raise DatasetError(
            f"{file}, line {failure.position[0]}: not valid XML ({reason})."
        ) from None
    except (ValueError, LookupError) as failure:
        raise DatasetError(f"{file}: {failure}.") from None
    return size, root.findtext("filename") or "", objects


def _require_all_boxes_read(root: ElementTree.Element, count: int) -> None:
    held = len(list(root.iter("bndbox")))
    if held > count and held > count + len(root.findall("object//part/bndbox")):
        raise ValueError("every <bndbox> must lie in an <object> of its own, right in <annotation>")


def _object(node: ElementTree.Element, number: int, size: Size | None) -> VocObject:
    name = tidy_name(node.findtext("name") or "")
    if not name:
        raise ValueError(f"object {number} has no <name>")
    x1, y1, x2, y2 = edges = [_number(node, f"bndbox/{edge}") for edge in _EDGES]
    if x2 < x1 or y2 < y1:
        raise ValueError(f"the box of object {number} ({name}) ends before it starts: {edges}")
    if min(x2, y2) < 0 or (size and (x1 > size[1] or y1 > size[0])):
        raise ValueError(f"the box of object {number} ({name}) lies outside the image: {edges}")
    difficult = (node.findtext("difficult") or "").strip().lower()
    return name, difficult in ("1", "1.0", "true", "yes"), edges


def _number(node: ElementTree.Element, path: str, default: float | None = None) -> float:
    text = (node.findtext(path) or "").strip()
    if not text and default is not None:
        return default
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{path}> of an <{node.tag}> is {text[:40]!r}; expected a number")
    return value
