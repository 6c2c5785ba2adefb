"""Classification datasets: a folder of images for each class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deployval.core.arrays import Size
from deployval.core.class_names import pair_names
from deployval.core.errors import DatasetError
from deployval.core.truths import ClassTruth
from deployval.datasets import paths
from deployval.datasets.columns import LabelColumns, NoLabelsError
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest, ImageEntry, Problem
from deployval.datasets.image_lists import list_images
from deployval.datasets.unlabeled import read_unlabeled


@dataclass(frozen=True, kw_only=True)
class ClassLabels(LabelColumns):
    def truth(self, index: int, size: Size) -> ClassTruth:
        rows = self._rows(index)
        return ClassTruth(int(self.classes[rows[0]]) if len(rows) else 0)  # the latter: a problem


def read(request: DatasetRequest) -> Dataset:
    source = paths.find_data(request.data)
    config = find_config(source)
    folder = paths.given_images(request) or _split_folder(source, config, request.split)
    images = list_images([folder])
    below = [image.parts[len(folder.parts) :] for image in images] if folder.is_dir() else []
    owners = [parts[0] if len(parts) > 1 else None for parts in below]
    if set(owners) == {"images"} or all(map(paths.split_called, filter(None, set(owners)))):
        if request.allow_unlabeled and not config:
            return read_unlabeled(source, images)
        raise NoLabelsError(
            f"{folder} has no class folders. A classifier's labels are the names of the folders "
            f"that hold its images: {request.split}/<class>/<image>."
        )
    names, class_of = _classes(folder, config)
    entries = [
        ImageEntry(index, "/".join(parts), image)
        for index, (parts, image) in enumerate(zip(below, images, strict=True))
    ]
    problems = tuple(
        Problem(str(images[index]), "the image lies in no class folder.", index=index)
        for index, owner in enumerate(owners)
        if owner is None
    )
    labels = ClassLabels(
        images=np.flatnonzero([owner is not None for owner in owners]),
        classes=np.array([class_of[owner] for owner in owners if owner], np.int32),
    )
    ids = tuple(range(len(names)))
    return Dataset(source, "class folders", folder, entries, labels, names, ids, {}, problems)


def _split_folder(source: Path, config: DatasetConfig | None, split: str) -> Path:
    if config and (config.has_split(split) or not source.is_dir()):
        places = config.split_sources(split)
        if len(places) > 1:
            raise DatasetError(f"{config.file}: for a classifier, `{split}` must be one folder.")
        return places[0]
    if source.suffix.lower() == ".json" and not source.is_dir():
        raise DatasetError(f"{source} is not a classification dataset, which has class folders.")
    splits = paths.split_folders(source)
    others = (folder for folder in paths.children(source) if folder not in splits)
    if splits and not _folder_names(splits) and any(map(paths.list_files, others)):
        return source  # classes, of which one is called train or valid
    return paths.split_folder(source, split) or source


def _classes(folder: Path, config: DatasetConfig | None) -> tuple[tuple[str, ...], dict[str, int]]:
    """The names, and each class folder's place among them."""
    own = _folder_names([folder])
    stated = config.names() if config and config.values.get("names") else ()
    places = {name: place for place, name in enumerate(stated)}
    if all(name in places for name in own):
        return stated, places
    if all(name.isdecimal() and int(name) < len(stated) for name in own):
        return stated, {name: int(name) for name in own}
    # One split may lack a class, which would shift the numbers of all that follow.
    splits = [f for f in paths.children(folder.parent) if f.name.lower() in paths.SPLIT_WORDS]
    names = _folder_names(splits) if folder in splits else own
    # Spelled otherwise, the YAML's names still give the order that the model was trained in.
    table = dict(zip(own, pair_names(own, stated), strict=True))
    is_paired = len(set(table.values()) - {-1}) == len(own)
    if is_paired and any(table.get(name, place) != place for place, name in enumerate(names)):
        return stated, table
    return names, {name: place for place, name in enumerate(names)}


def _folder_names(splits: Sequence[Path]) -> tuple[str, ...]:
    return tuple(sorted({f.name for split in splits for f in paths.children(split) if f.is_dir()}))
