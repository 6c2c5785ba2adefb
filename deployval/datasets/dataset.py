"""A dataset: images and ground truth, read once and never written to."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from deployval.core.arrays import Size
from deployval.core.truths import Example, ImageRef, Truth
from deployval.datasets.images import read_bytes, read_image


@dataclass(frozen=True)
class DatasetRequest:
    data: str | Path
    task: str = "detect"
    split: str = "val"
    images: str | Path | None = None  # where the pictures are, when that cannot be told
    needs_images: bool = True  # False when only labels and sizes are used, as by `score`
    allow_unlabeled: bool = False  # accept a plain folder of images
    options: Mapping[str, Any] = field(default_factory=dict)  # such as keypoints_json


@dataclass(frozen=True)
class ImageEntry:
    id: int | str
    name: str  # below Dataset.image_root, with forward slashes
    path: Path
    size: Size | None = None  # as the annotations declare it


@dataclass(frozen=True)
class Problem:
    file: str
    message: str
    line: int | None = None
    index: int | None = None  # the image that skip_bad leaves out for it

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


class Labels(Protocol):
    def truth(self, index: int, size: Size) -> Truth:
        """The labels of an image whose upright size is `size`. Called from many threads."""

    def target_files(self, index: int) -> Sequence[Path]:
        """Files that `truth` reads only when asked, such as a label map."""

    def labeled_classes(self) -> frozenset[int]:
        """The classes that a model must know."""

    def digest(self) -> bytes:
        """Changes whenever a label that is held in memory does, and never with a path."""


@dataclass(frozen=True)
class Dataset:
    source: Path  # the file or folder that `data` led to
    format: str
    image_root: Path
    entries: Sequence[ImageEntry]  # by rising id
    labels: Labels | None  # None for a plain folder of images
    names: tuple[str, ...] = ()  # class names; empty for a task without classes
    category_ids: tuple[int, ...] = ()  # for each class, its id in results files
    traits: Mapping[str, Any] = field(default_factory=dict)  # JSON values that the task needs
    problems: tuple[Problem, ...] = ()

    def __len__(self) -> int:
        return len(self.entries)

    def load(self, index: int, cache: str | None = None) -> Example:
        """Read one image and its truth; `cache` is "ram" or "disk". Raises DatasetError."""
        entry = self.entries[index]
        image, content_digest = read_image(entry.path, entry.size, cache)
        size = (image.shape[0], image.shape[1])
        truth = self.labels.truth(index, size) if self.labels else None
        digest = self._with_targets(index, content_digest)
        return Example(ImageRef(index, entry.id, entry.name, size, digest), image, truth)

    def digest_of(self, index: int) -> str:
        """The digest that `load` would give, without decoding anything."""
        content = read_bytes(self.entries[index].path)
        return self._with_targets(index, hashlib.sha256(content).digest())

    def fingerprint(self) -> str:
        """Of the classes, labels and image names. The images' bytes are digested as they load."""
        listing = (self.names, sorted(self.traits.items()), [e.name for e in self.entries])
        labels = self.labels.digest() if self.labels else b""
        return hashlib.sha256(ascii(listing).encode() + labels).hexdigest()

    def _with_targets(self, index: int, content_digest: bytes) -> str:
        digest = hashlib.sha256(content_digest)
        for path in self.labels.target_files(index) if self.labels else ():
            digest.update(read_bytes(path))
        return digest.hexdigest()[:16]
