"""Images paired with target files. Each task's module here has `read(request) -> Dataset`."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from deployval.core.arrays import Array, Size
from deployval.core.errors import DatasetError, abridged
from deployval.core.truths import Truth
from deployval.datasets import paths
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest, Problem
from deployval.datasets.dense.files import one_channel, read_map
from deployval.datasets.headers import read_header
from deployval.datasets.image_lists import list_images
from deployval.datasets.unlabeled import read_unlabeled

# For each EXIF orientation that turns by a quarter: the steps of rows and columns once transposed.
_QUARTER_TURNS = {5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


@dataclass(frozen=True)
class Target:
    """A file for each image: its path with the folder `replaces` swapped for `folder`."""

    folder: str
    suffixes: tuple[str, ...] = (".png",)  # in lower case; the first that exists is taken
    stem_suffixes: tuple[str, ...] = ("",)
    replaces: str = "images"
    required: bool = True

    def place(self, image: Path) -> Path:
        """The folder in which the image's target lies."""
        swapped = paths.swap_component(image.parent, self.replaces, self.folder)
        return swapped or image.parent.parent / self.folder


@dataclass(frozen=True)
class Pair:
    """One image and its files, in the order of the targets; None for an absent optional one."""

    image: Path
    size: Size  # of the upright image
    files: tuple[Path | None, ...]

    def path(self, target: int = 0) -> Path:
        path = self.files[target]
        if path is None:
            raise DatasetError(f"{self.image} has no target file.")
        return path

    def read(self, target: int = 0, indexed: bool = False) -> Array:
        return self.fitted(read_map(self.path(target), indexed), target)

    def is_crosswise(self, values: Array) -> bool:
        """Whether one of the map and the image is wide, and the other tall."""
        return (values.shape[0] - values.shape[1]) * (self.size[0] - self.size[1]) < 0

    def turn_of(self, values: Array) -> tuple[int, int] | None:
        """One of _QUARTER_TURNS, for a map that was drawn on the pixels as they are stored."""
        if not self.is_crosswise(values):
            return None
        with self.image.open("rb") as stream:
            return _QUARTER_TURNS.get(read_header(stream, self.image).orientation)

    def upright(self, values: Array) -> Array:
        steps = self.turn_of(values)
        return values.swapaxes(0, 1)[:: steps[0], :: steps[1]].copy() if steps else values

    def fitted(self, values: Array, target: int = 0) -> Array:
        """Upright, and refused unless it is then as large as the image."""
        if (upright := self.upright(values)).shape[:2] == self.size:
            return upright
        raise DatasetError(
            f"{self.path(target)} is {values.shape[1]}x{values.shape[0]}, but its image is "
            f"{self.size[1]}x{self.size[0]}. A target must be as large as its image."
        )

    def mask(self, target: int) -> Array | None:
        """Where an optional mask file is above zero; None without the file."""
        if self.files[target] is None:
            return None
        return one_channel(self.read(target), self.path(target), "0 for invalid pixels") > 0


@dataclass(frozen=True)
class PairedLabels:
    images: Sequence[Path]
    files: Sequence[tuple[Path | None, ...]]
    decode: Callable[[Pair], Truth]
    settings: object  # all that `decode` depends on besides the files, as plain values
    class_count: int = 0

    def truth(self, index: int, size: Size) -> Truth:
        return self.decode(Pair(self.images[index], size, self.files[index]))

    def target_files(self, index: int) -> Sequence[Path]:
        return [file for file in self.files[index] if file]

    def labeled_classes(self) -> frozenset[int]:
        return frozenset(range(self.class_count))

    def digest(self) -> bytes:
        return hashlib.sha256(ascii(self.settings).encode()).digest()


@dataclass(frozen=True)
class Split:
    """The images of one split, and the settings that its YAML, if it has one, gives."""

    request: DatasetRequest
    config: DatasetConfig
    images: Sequence[Path]
    stated: Sequence[Path]  # where the YAML has them, which differs under the `images` option

    @property
    def may_be_unlabeled(self) -> bool:
        return self.request.allow_unlabeled and not self.config.values

    def unlabeled(self) -> Dataset:
        return read_unlabeled(self.config.file, self.images)

    def text(self, key: str, default: str) -> str:
        value = self.config.for_split(key, self.request.split)
        if not isinstance(value, str | None):
            raise DatasetError(f"{self.config.file}: `{key}` is {value!r:.80}; expected text.")
        return value or default

    def folder(self, key: str, default: str) -> str:
        return str(paths.user_path(self.text(key, default)))

    def stem_suffixes(self, key: str, default: tuple[str, ...]) -> tuple[str, ...]:
        """One text or a list of them, under `key` or its plural."""
        stated = self.config.values.get(key, self.config.values.get(f"{key}es"))
        if isinstance(stated, list):
            return tuple(str(suffix or "") for suffix in stated) or default
        return default if stated is None else (self.text(key, str(stated)),)

    def find(self, target: Target) -> list[Path | None]:
        """Each image's file, whatever its letter case. Every folder is listed once."""
        finder, images = paths.FileFinder(), set(map(str, self.images))
        ends = [stem + suffix for stem in target.stem_suffixes for suffix in target.suffixes]
        folders: dict[str, str] = {}

        def file_of(image: Path) -> Path | None:
            parent = str(image).rpartition(os.sep)[0]
            if parent not in folders:
                folders[parent] = str(paths.absolute(target.place(image)))
            start = f"{folders[parent]}{os.sep}{image.stem}"
            found = (finder.find(start + end) for end in ends)
            return next((Path(file) for file in found if file and file not in images), None)

        both = zip(self.stated, self.images, strict=True)
        return [file_of(old) or (file_of(new) if new != old else None) for old, new in both]

    def paired(
        self,
        targets: Sequence[Target],
        decode: Callable[[Pair], Truth],
        settings: object = None,
        names: tuple[str, ...] = (),
    ) -> Dataset:
        """`decode` runs as each image loads; `settings` go into the dataset's fingerprint."""
        found = [self.find(target) for target in targets]
        source = self.config.file
        if not any(found[0]):
            if self.may_be_unlabeled:
                return self.unlabeled()
            raise DatasetError(
                f"None of the {len(self.images)} images of {source} has a target for the task "
                f"{self.request.task}. Expected, for example, {self._example(targets[0], 0)}."
            )
        root, entries = paths.numbered_entries(self.images)
        problems = paths.missing_images(entries) + self._shared_targets(found[0])
        for target, files in zip(targets, found, strict=True):
            problems += [
                Problem(str(self.images[i]), f"{self._example(target, i)} is missing.", index=i)
                for i, file in enumerate(files)
                if target.required and not file
            ]
        rows = list(zip(*found, strict=True))
        labels = PairedLabels(self.images, rows, decode, settings, len(names))
        ids = tuple(range(len(names)))
        kind = f"{self.request.task} maps"
        return Dataset(source, kind, root, entries, labels, names, ids, problems=tuple(problems))

    def _example(self, target: Target, index: int) -> Path:
        image = self.stated[index]
        return target.place(image) / (image.stem + target.stem_suffixes[0] + target.suffixes[0])

    def _shared_targets(self, files: Sequence[Path | None]) -> list[Problem]:
        owners = defaultdict(list)
        for index, file in enumerate(files):
            owners[file].append(index)
        return [
            Problem(
                str(file),
                f"it is the target of {abridged(self.images[i].name for i in indices)}. Keep one.",
                index=index,
            )
            for file, indices in owners.items()
            if file and len(indices) > 1
            for index in indices
        ]


def open_split(request: DatasetRequest, images_folder: str = "images") -> Split:
    """From a YAML, a folder that holds one, or a bare folder, whose `config` has no values."""
    source = paths.find_data(request.data)
    if config := find_config(source):
        images, stated = zip(*config.relocated_images(request), strict=True)
        return Split(request, config, images, stated)
    if not source.is_dir() and source.suffix.lower() not in (".txt", *paths.IMAGE_SUFFIXES):
        raise DatasetError(
            f"{source} is not a dataset for the task {request.task}. Pass its YAML or its folder."
        )
    folder = paths.given_images(request) or _image_folder(source, images_folder, request.split)
    listed = list_images([folder])
    return Split(request, DatasetConfig(source, {}, (source,)), listed, listed)


def _image_folder(source: Path, name: str, split: str) -> Path:
    """Either images/val or val/images, or less if the folder is not divided so."""
    folder = paths.child(source, name) or source
    folder = paths.split_folder(folder, split) or folder
    return paths.child(folder, name) or folder
