"""COCO datasets: finding the annotations file and its images, and naming its classes."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deployval.core.arrays import Size
from deployval.core.class_names import pair_names, tidy_name
from deployval.core.errors import DatasetError, abridged
from deployval.datasets import paths
from deployval.datasets.coco_file import Category, CocoImage, Document, read_document
from deployval.datasets.coco_labels import read_labels
from deployval.datasets.dataset import Dataset, DatasetRequest, ImageEntry, Problem

ROBOFLOW_FILE = "_annotations.coco.json"
_LONE_FILES = (ROBOFLOW_FILE, "annotations.json", "labels.json", "result.json")
_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class CocoSource:
    """An annotations file, and what a dataset YAML adds to it."""

    file: Path
    image_folders: Sequence[Path] = ()  # empty: look around the file
    names: Sequence[str] = ()
    only: Sequence[Path] | None = None  # the images to keep, if a list file names them


def stock_annotations(root: Path, request: DatasetRequest) -> Path | None:
    """annotations/instances_<split>[2017].json, or the keypoints file of that name."""
    folder = paths.child(root, "annotations") or root
    kinds = ("person_keypoints", "keypoints") if request.task == "pose" else ("instances",)
    tags = [s + year for year in ("", "2017") for s in paths.split_spellings(request.split)]
    # Where both are present, the one whose image folder is there is meant.
    tags.sort(key=lambda tag: not ((root / tag).is_dir() or (root / "images" / tag).is_dir()))
    return paths.child(folder, *(f"{kind}_{tag}.json" for kind in kinds for tag in tags))


def find_annotations(root: Path, request: DatasetRequest) -> Path | None:
    """The annotations file of a folder: a stock root, an export, or one split of it."""
    if stock := stock_annotations(root, request):
        return stock
    split_folder = paths.child(root, *paths.split_spellings(request.split))
    for folder in filter(None, (split_folder, root)):
        if file := paths.child(folder, *_LONE_FILES):
            return file
    folders = filter(None, (paths.child(root, "annotations"), split_folder, root))
    files = [f for folder in folders for f in paths.children(folder) if f.suffix.lower() == ".json"]
    files = [file for file in files if _looks_like_coco(file)]
    fitting = [file for file in files if paths.split_of_file(file) == request.split]
    fitting = fitting or [file for file in files if paths.split_of_file(file) is None]
    wanted = request.task == "pose"
    fitting = [f for f in fitting if ("keypoints" in f.name.lower()) == wanted] or fitting
    fitting = [f for f in fitting if f.name.lower().startswith("instances")] or fitting
    if len(fitting) == 1 or not files:
        return next(iter(fitting), None)
    raise DatasetError(
        f"{root} holds {'several' if fitting else 'no'} annotation files for the split "
        f"{request.split}. Pass one of these as data: {abridged(fitting or files)}."
    )


def _looks_like_coco(file: Path) -> bool:
    """Tells it from the other JSON files in a folder, such as one for each image."""
    keys = rb'"(images|annotations|categories|licenses)"\s*:\s*\['
    return file.name.lower().startswith("instances") or bool(
        re.search(keys, paths.first_bytes(file))
    )


def read_coco(source: CocoSource, request: DatasetRequest) -> Dataset:
    document = read_document(source.file)
    root, entries, problems = _entries(source, document, request)
    names, category_ids = _classes(source, document)
    class_of: dict[int | None, int] = {id_: place for place, id_ in enumerate(category_ids)}
    labels, faults = read_labels(source.file, document, entries, class_of, request.task)
    traits: dict[str, Any] = {}
    if labels.keypoints is not None:
        traits["keypoint_count"] = count = labels.keypoints.shape[1]
        declared = [c.keypoints for c in document.categories if len(c.keypoints or ()) == count]
        if declared and declared[0]:
            traits["keypoint_names"] = [str(name) for name in declared[0]]
    found = (*problems, *faults)
    return Dataset(source.file, "coco", root, entries, labels, names, category_ids, traits, found)


def _entries(
    source: CocoSource, document: Document, request: DatasetRequest
) -> tuple[Path, list[ImageEntry], list[Problem]]:
    images = sorted(document.images, key=lambda image: (isinstance(image.id, str), image.id))
    if not images:
        raise DatasetError(f"{source.file} lists no images.")
    _require_unique([image.id for image in images], "image", source.file)
    finder = paths.FileFinder()
    root, names = _locate_images(source, images, request, finder)
    wanted = None if source.only is None else {str(image) for image in source.only}
    entries: list[ImageEntry] = []
    problems = []
    places = [_joined(root, name) for name in names]
    listed = set(places)
    for image, name, place in zip(images, names, places, strict=True):
        found = finder.find(place) if image.file_name else None
        if found != place and found in listed:  # another image, in other letter case
            found = None
        if wanted is None or (found or place) in wanted:
            if not found and request.needs_images:
                message = f"{source.file.name} lists this image, but it does not exist."
                problems.append(Problem(place, message, index=len(entries)))
            entries.append(ImageEntry(image.id, name, Path(found or place), _size(image)))
    if wanted is not None and len(entries) < len(wanted):
        unlisted = sorted(wanted - {str(entry.path) for entry in entries})
        raise UnlistedImagesError(f"{source.file} does not list {abridged(unlisted, 3)}.")
    return root, entries, problems


class UnlistedImagesError(DatasetError):
    """A split holds images that the annotations file knows nothing of."""


def _size(image: CocoImage) -> Size | None:
    height, width = image.height or 0, image.width or 0
    return (round(height), round(width)) if 0 < height < 2**31 and 0 < width < 2**31 else None


def _joined(root: Path, name: str) -> str:
    return os.path.normpath(os.path.join(root, name))  # noqa: PTH118 (Path is slow in bulk)


def _locate_images(
    source: CocoSource, images: list[CocoImage], request: DatasetRequest, finder: paths.FileFinder
) -> tuple[Path, list[str]]:
    """The folder that holds most of the images, and each image's name below it."""
    names = [(image.file_name.strip() or str(image.id)).replace("\\", "/") for image in images]
    given = paths.given_images(request)
    folders = [given] if given else list(source.image_folders) or folders_near(source.file, request)
    if all(re.match(r"/|[A-Za-z]:/", name) for name in names):  # saved with its machine's paths
        common = posixpath.dirname(os.path.commonprefix(names)).rstrip("/") + "/"  # noqa: RUF071
        names = [name.removeprefix(common) for name in names]
        folders += [] if given else [paths.absolute(Path(common))]
    namings = [names]
    bare = [posixpath.basename(name) for name in names]
    if bare != names and len(set(bare)) == len(set(names)):
        namings.append(bare)
    step = max(len(names) // _SAMPLE_SIZE, 1)

    def count_found(choice: tuple[list[str], Path]) -> int:
        return sum(bool(finder.find(_joined(choice[1], name))) for name in choice[0][::step])

    best = max(itertools.product(namings, folders), key=count_found)
    if request.needs_images and not count_found(best):
        listing = "".join(f"\n  {folder}" for folder in folders)
        raise DatasetError(
            f"Cannot find the images of {source.file}, such as {names[0]}. Tried:{listing}\n"
            "Name their folder with --images."
        )
    return best[1], best[0]


def folders_near(file: Path, request: DatasetRequest) -> list[Path]:
    tag = re.sub(r"^(instances|person_keypoints|keypoints|annotations)_", "", file.stem)
    split = paths.split_of_file(file) or request.split
    spellings = [s + year for year in ("", "2017") for s in paths.split_spellings(split)]
    own = [file.parent, file.parent / "images", file.parent / "data"]
    root = file.parent.parent if "ann" in file.parent.name.lower() else file.parent
    layouts = ("{}", "images/{}", "{}/images")
    tagged = [root / layout.format(name) for name in (tag, *spellings) for layout in layouts]
    # A file that lies in a split's own folder belongs to the images there.
    places = [*own, *tagged] if paths.split_called(file.parent.name) else [*tagged, *own]
    return list(dict.fromkeys([*places, root / "images", root / "JPEGImages", root]))


def _require_unique(ids: Sequence[int | str], kind: str, file: Path) -> None:
    repeated = [repr(id_) for id_, count in Counter(ids).items() if count > 1]
    if repeated:
        raise DatasetError(
            f"{file} gives the same {kind} id to several entries ({abridged(repeated)}), "
            "so their annotations cannot be told apart."
        )


def _classes(source: CocoSource, document: Document) -> tuple[tuple[str, ...], tuple[int, ...]]:
    used = {annotation.category_id for annotation in document.annotations or ()}
    distinct = {(c.id, c.name): c for c in document.categories}.values()
    categories = sorted(distinct, key=lambda category: category.id)
    _require_unique([category.id for category in categories], "category", source.file)
    if _starts_with_placeholder(categories) and 0 not in used:
        categories = categories[1:]
    named = {c.id: tidy_name(str(c.id if c.name in (None, "") else c.name)) for c in categories}
    if not source.names:
        return tuple(named.values()), tuple(named)

    # The YAML's order is the one that a model trained on it has.
    own_ids, unclaimed = list(named), dict(named)
    spare = itertools.count(max(named, default=0) + 1)
    ids = []
    for place in pair_names(source.names, list(named.values())):
        is_free = place >= 0 and own_ids[place] in unclaimed
        ids.append(own_ids[place] if is_free else next(spare))
        unclaimed.pop(ids[-1], None)
    if unknown := [name for id_, name in unclaimed.items() if id_ in used]:
        raise DatasetError(
            f"{source.file} labels {abridged(unknown)}, which the YAML's `names` lacks "
            f"({abridged(source.names)}). Add them, or leave `names` out."
        )
    return tuple(source.names), tuple(ids)


def _starts_with_placeholder(categories: Sequence[Category]) -> bool:
    """Roboflow adds a category 0 as the parent of the real classes."""
    if len(categories) < 2 or (categories[0].id, categories[0].supercategory) != (0, "none"):
        return False
    return all(category.supercategory != "none" for category in categories[1:])
