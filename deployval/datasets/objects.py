"""Datasets of labeled objects: telling from what `data` names which format to read."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deployval.core.class_names import name_key
from deployval.core.errors import DatasetError, abridged
from deployval.datasets import coco, name_files, paths, voc, yolo
from deployval.datasets.coco import CocoSource
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.image_lists import is_listing, list_images, split_lists
from deployval.datasets.unlabeled import read_unlabeled


def read(request: DatasetRequest) -> Dataset:
    source = paths.find_data(request.data)
    config = find_config(source)
    if stated := request.options.get("keypoints_json"):
        return _read_keypoints_file(stated, source, config, request)
    if config:
        return _read_configured(config, request)
    if source.suffix.lower() == ".json" and not source.is_dir():
        return coco.read_coco(CocoSource(source), request)
    return _read_folder(source, request)


def _read_keypoints_file(
    stated: str | Path, source: Path, config: DatasetConfig | None, request: DatasetRequest
) -> Dataset:
    root = source if source.is_dir() else source.parent
    given = paths.user_path(stated)
    places = [given, root / given, root / "annotations" / given]
    file = paths.first_existing(places, f"keypoints_json={stated}")
    if config:
        return _read_configured_coco(file, config, request)
    is_image_folder = any(f.suffix.lower() in paths.IMAGE_SUFFIXES for f in paths.children(source))
    near = [*coco.folders_near(file, request), *coco.folders_near(root / file.name, request)]
    return coco.read_coco(CocoSource(file, [source] if is_image_folder else near), request)


def _read_configured(config: DatasetConfig, request: DatasetRequest) -> Dataset:
    if stated := config.for_split("annotations", request.split):
        if config.splits() and not isinstance(config.values["annotations"], dict):
            config.require_split(request.split)  # or the file of another split would be read
        return _read_configured_coco(config.locate(stated, "annotations"), config, request)
    values = config.split_values(request.split)
    if len(values) == 1 and str(values[0]).lower().endswith(".json"):
        return _read_coco(config.locate(values[0], request.split), config, request)
    root = config.root_of(request.split)
    stocks = (coco.stock_annotations(r, request) for r in ([root] if root else config.roots))
    stock = next(filter(None, stocks), None)
    if stock and not root and len(values) == 1 and _is_whole_split(values[0], request.split):
        # COCO's usual YAML names a list file that comes only with the YOLO labels.
        return _read_coco(stock, config, request)
    images = config.split_images(request)
    # It has the crowds, areas and ids that YOLO rows lose.
    if file := stock or paths.child(images[0].parent, coco.ROBOFLOW_FILE):
        with contextlib.suppress(coco.UnlistedImagesError):
            return _read_coco(file, config, request, only=images)
    return yolo.read_yolo(config.file, images, config, request)


def _is_whole_split(value: str, split: str) -> bool:
    """True of val2017.txt and valid/images, and not of a choice such as val_night.txt."""
    names = [part for part in paths.user_path(value).parts if part.lower() != "images"]
    return not names or paths.split_called(Path(names[-1]).stem) == split


def _read_configured_coco(file: Path, config: DatasetConfig, request: DatasetRequest) -> Dataset:
    places = config.split_places(request.split)
    if any(map(is_listing, places)) or len(config.split_values(request.split)) > 1:
        return _read_coco(file, config, request, only=config.split_images(request))
    return _read_coco(file, config, request, folders=places)


def _read_coco(
    file: Path,
    config: DatasetConfig,
    request: DatasetRequest,
    folders: Sequence[Path] = (),
    only: Sequence[Path] | None = None,
) -> Dataset:
    """A COCO file with the YAML's class order and keypoint settings."""
    names = config.names() if config.values.get("names") and request.task != "pose" else ()
    if only:  # file names may start with some of the folders that all the images share
        shared = paths.common_folder(only)
        folders = [shared, *shared.parents[:3]]
    dataset = coco.read_coco(CocoSource(file, folders, names, only), request)
    if "keypoint_count" not in dataset.traits:
        return dataset
    traits = yolo.pose_traits(config, dataset.traits["keypoint_count"])
    return replace(dataset, traits={**dataset.traits, **traits})


def _read_folder(source: Path, request: DatasetRequest) -> Dataset:
    """A folder without a YAML, a list file, or one image."""
    if source.is_dir():
        if file := coco.find_annotations(source, request):
            return coco.read_coco(CocoSource(file), request)
        if layout := voc.find_layout(source, request):
            return voc.read_voc(layout, request)
    elif source.suffix.lower() not in (".txt", *paths.IMAGE_SUFFIXES):
        raise DatasetError(
            f"{source} is not a dataset that can be read. Pass a dataset YAML, a COCO JSON, "
            "or the dataset's folder, unpacked."
        )
    images = _loose_images(source, request)
    if request.allow_unlabeled and not paths.child(source, "labels", "classes.txt"):
        return read_unlabeled(source, images)
    return yolo.read_yolo(source, images, _config_above(source), request)


def _config_above(source: Path) -> DatasetConfig | None:
    """One split of a dataset has its class names in the YAML above it, unless that is another's."""
    above = (paths.child(folder, "data.yaml", "dataset.yaml") for folder in source.parents[:2])
    file = next(filter(None, above), None)
    config = find_config(file) if file else None
    own = name_files.find(source, source / "labels")
    if not config or not own:
        return config
    places = [place for split in config.splits() for place in config.split_places(split)]
    if any(source in (place, *place.parents) for place in places):
        return config
    stated, listed = config.names(), name_files.read_names(own)
    return config if list(map(name_key, stated)) == list(map(name_key, listed)) else None


def _loose_images(source: Path, request: DatasetRequest) -> list[Path]:
    if given := paths.given_images(request):
        return list_images([given])
    if not source.is_dir():
        return list_images([source])
    folder = paths.child(source, "images", "JPEGImages")
    split = paths.split_folder(folder or source, request.split)
    if split and not folder:
        folder = paths.child(split, "images")
        split = None if folder else split
    # Darknet keeps all images together, and a list for each split.
    is_divided = split or (folder and folder.parent != source)
    if not is_divided and len(lists := split_lists(source)) > 1:
        return list_images([paths.choose_split(lists, request.split, "list")])
    chosen = split or folder or source
    if not paths.list_files(chosen):
        raise DatasetError(
            f"{source} is not a dataset: it holds no dataset YAML, COCO JSON, VOC XML or images "
            f"for the split {request.split}. It holds: "
            f"{abridged(item.name for item in paths.children(source)) or 'nothing'}."
        )
    return list_images([chosen])
