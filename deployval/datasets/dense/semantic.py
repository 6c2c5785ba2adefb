"""A class for every pixel: from a mask of ids, or painted from YOLO polygons."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import DatasetError, abridged
from deployval.core.maps import LabelMap, joint_runs
from deployval.datasets import paths, yolo_rows
from deployval.datasets.config import DatasetConfig
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Split, Target, open_split
from deployval.datasets.dense.files import one_channel, read_map

_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_IGNORED, _UNKNOWN = -1, -2


@dataclass(frozen=True)
class MaskIds:
    """What the numbers in a mask stand for."""

    class_count: int
    ignore_index: int
    mapping: Mapping[int, int]
    ignores_unmapped: bool

    def class_of(self, stored: int) -> int:
        if stored in self.mapping:
            return self.mapping[stored]
        if self.ignores_unmapped or stored == self.ignore_index:
            return _IGNORED
        return stored if 0 <= stored < self.class_count else _UNKNOWN

    def __call__(self, pair: Pair) -> LabelMap:
        mask = one_channel(pair.read(indexed=True), pair.path(), "class ids, not colors")
        if mask.dtype.kind == "f":
            raise DatasetError(f"{pair.path()} holds {mask.dtype}; class ids are whole numbers.")
        (values,), lengths = joint_runs(mask)
        if mask.dtype == np.uint8:
            used = np.flatnonzero(np.bincount(values))
            classes = np.full(256, _IGNORED, np.int32)
            classes[used] = found = [self.class_of(stored) for stored in used.tolist()]
        else:
            used, places = np.unique(values, return_inverse=True)
            mask = places.astype(np.min_scalar_type(len(used))).repeat(lengths).reshape(mask.shape)
            found = [self.class_of(stored) for stored in used.tolist()]
            classes = np.array(found, np.int32)
        if _UNKNOWN in found:
            raise DatasetError(
                f"{pair.path()} holds the ids {abridged(used[np.equal(found, _UNKNOWN)])}; "
                f"expected 0 to {self.class_count - 1}, or the ignore_index {self.ignore_index}. "
                "Complete `names`, or add a `label_mapping`."
            )
        return LabelMap(mask, classes)


@dataclass(frozen=True)
class PaintedLabels:
    """Later rows cover earlier ones, on a background that is the last class."""

    rows: yolo_rows.YoloRows
    background: int

    def truth(self, index: int, size: Size) -> LabelMap:
        from PIL import Image, ImageDraw

        canvas = Image.new("L" if self.background < 256 else "I", size[::-1], self.background)
        pen = ImageDraw.Draw(canvas)
        for row in range(*np.searchsorted(self.rows.images, [index, index + 1])):
            outline = _outline(self.rows.coordinates[row]) * size[::-1]
            pen.polygon(outline.ravel().tolist(), fill=int(self.rows.classes[row]))
        return LabelMap(np.asarray(canvas), np.arange(self.background + 1, dtype=np.int32))

    def target_files(self, index: int) -> Sequence[Path]:
        return ()

    def labeled_classes(self) -> frozenset[int]:
        return frozenset([*np.unique(self.rows.classes).tolist(), self.background])

    def digest(self) -> bytes:
        rows, outlines = self.rows, self.rows.coordinates
        columns = (rows.images, rows.classes, outlines.starts, outlines.values)
        return hashlib.sha256(b"".join(c.astype("<f8").tobytes() for c in columns)).digest()


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request)
    masks, names = Target(split.folder("masks_dir", "masks"), _SUFFIXES), split.config.names()
    if not names:
        if split.may_be_unlabeled:
            return split.unlabeled()
        raise DatasetError(
            f"{split.config.file} does not name its classes. List them in a dataset YAML "
            "under `names`, in the order of their ids."
        )
    if not split.text("masks_dir", "") and not any(split.find(masks)):
        files, _ = yolo_rows.find_label_files(split.stated)
        if any(files):
            return _read_polygons(split, files, names)
    ids = _mask_ids(split.config, len(names))
    settings = (ids.ignore_index, sorted(ids.mapping.items()), ids.ignores_unmapped)
    names = ("background", *names) if len(names) == 1 else names
    dataset = split.paired([masks], ids, settings, names)
    if ids.ignore_index == 255 and not ids.mapping and _are_black_and_white(dataset):
        raise DatasetError(
            f"The masks of {split.config.file} hold only 0 and 255. As 255 is the ignore_index, "
            "just class 0 would be scored. If white is a class, say which in the YAML, as in "
            "`label_mapping: {0: 0, 255: 1}`."
        )
    return dataset


def _are_black_and_white(dataset: Dataset) -> bool:
    """Reads masks until one holds another id, which is usually the first."""
    labels, has_white = dataset.labels, False
    for path in (p for i in range(len(dataset)) if labels for p in labels.target_files(i)):
        with suppress(DatasetError):  # reported when its image is loaded
            mask = one_channel(read_map(path, indexed=True), path, "class ids")
            if (white := np.count_nonzero(mask == 255)) < np.count_nonzero(mask):
                return False
            has_white |= bool(white)
    return has_white


def _mask_ids(config: DatasetConfig, name_count: int) -> MaskIds:
    class_count, ignore_index = max(name_count, 2), int(config.number("ignore_index", 255))
    stated = config.values.get("label_mapping") or {}
    if not isinstance(stated, dict):
        raise DatasetError(f"{config.file}: `label_mapping` must map stored ids to class ids.")
    allowed = {str(index): index for index in range(class_count)}
    allowed |= dict.fromkeys(("ignore_label", "none", str(ignore_index)), _IGNORED)
    mapping = {}
    for stored, meant in stated.items():
        if str(meant).lower() not in allowed or not str(stored).removeprefix("-").isdecimal():
            raise DatasetError(
                f"{config.file}: `label_mapping` has `{stored}: {meant}`; expected a stored id, "
                f"and a class id from 0 to {class_count - 1} or ignore_label."
            )
        mapping[int(stored)] = allowed[str(meant).lower()]
    # LibreYOLO ignores the ids that a mapping leaves out. Ultralytics keeps them, and only its
    # datasets can spell out what is ignored, leave out masks_dir, or name a single class.
    keeps = _IGNORED in mapping.values() or not config.values.get("masks_dir") or name_count == 1
    return MaskIds(class_count, ignore_index, mapping, bool(mapping) and not keeps)


def _read_polygons(split: Split, files: Sequence[str | None], names: tuple[str, ...]) -> Dataset:
    if "background" in map(str.casefold, names):
        raise DatasetError(
            f"{split.config.file} names a class `background`, which polygon labels add for all "
            "that lies outside them. Rename it, or give masks under `masks_dir`."
        )
    rows, faults, _ = yolo_rows.read_rows(files, len(names), yolo_rows.BOX_OR_POLYGON)
    root, entries = paths.numbered_entries(split.images)
    problems = (*paths.missing_images(entries), *faults)
    labels, names = PaintedLabels(rows, len(names)), (*names, "background")
    ids = tuple(range(len(names)))
    return Dataset(split.config.file, "yolo", root, entries, labels, names, ids, {}, problems)


def _outline(coordinates: Array) -> Array:
    if len(coordinates) > 4:
        return coordinates.reshape(-1, 2)
    return coordinates[:2] + coordinates[2:] / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
