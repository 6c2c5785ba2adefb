"""Images with their alpha mattes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets import paths
from deployval.datasets.config import DatasetConfig, find_config
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Split, Target, open_split
from deployval.datasets.dense.files import one_channel, read_map
from deployval.datasets.dense.shares import as_shares
from deployval.datasets.image_lists import list_images

FOLDERS = ("mattes", "matte", "gt", "masks", "mask", "alpha")

_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp", ".jpg", ".jpeg")
_FAINTEST = 1 / 16  # a matte that stays below this holds class ids, or bytes in 16 bits


@dataclass(frozen=True)
class _Mirrored(Target):
    """`folder` repeats the tree of the folder `replaces`. Both are whole paths."""

    def place(self, image: Path) -> Path:
        return self.folder / image.parent.relative_to(self.replaces)


def read(request: DatasetRequest) -> Dataset:
    config = find_config(paths.find_data(request.data))
    if config and (key := _images_key(config, request.split)):
        split, target = _named_folders(request, config, key)
    else:
        split, target = _usual_folders(open_split(request))
    return split.paired([target], _decode)


def _images_key(config: DatasetConfig, split: str) -> str | None:
    keys = (f"{word}_images" for word in paths.split_spellings(split))
    return next((key for key in keys if key in config.values), None)


def _named_folders(
    request: DatasetRequest, config: DatasetConfig, key: str
) -> tuple[Split, Target]:
    folder = paths.given_images(request) or config.locate(config.values[key], key)
    key = key.replace("images", "mattes")
    mattes = config.locate(config.values.get(key), key)
    images = [image for image in list_images([folder]) if not _is_below(image, mattes, folder)]
    target = _Mirrored(str(mattes), _SUFFIXES, replaces=str(paths.absolute(folder)))
    return Split(request, config, images, images), target


def _usual_folders(split: Split) -> tuple[Split, Target]:
    root = paths.common_folder(split.images)
    inner = paths.child(root, *FOLDERS)
    if inner and (images := [image for image in split.images if inner not in image.parents]):
        target = _Mirrored(str(inner), _SUFFIXES, replaces=str(root))
        return replace(split, images=images, stated=images), target
    targets = [Target(name, _SUFFIXES) for name in FOLDERS]
    return split, next((target for target in targets if any(split.find(target))), targets[0])


def _is_below(image: Path, mattes: Path, images: Path) -> bool:
    """Whether the file is a matte in a folder that lies among the images."""
    return images in mattes.parents and mattes in image.parents


def _decode(pair: Pair) -> DenseMap:
    stored = pair.upright(read_map(pair.path()))
    if pair.is_crosswise(stored):
        pair.fitted(stored)  # refuses it
    stored = _alpha_of(stored, pair.path())
    alpha = as_shares(stored, pair.path())
    if stored.dtype.kind != "f" and 0 < alpha.max() < _FAINTEST:
        raise DatasetError(
            f"{pair.path()} holds {stored.dtype} only up to {stored.max()}, which is all but "
            f"transparent. Save what is opaque as {np.iinfo(stored.dtype).max}."
        )
    if alpha.shape == pair.size:
        return DenseMap(alpha)
    from PIL import Image

    resized = Image.fromarray(alpha).resize(pair.size[::-1], Image.Resampling.BILINEAR)
    return DenseMap(np.asarray(resized).clip(0, 1))


def _alpha_of(stored: Array, path: Path) -> Array:
    """A cut-out keeps its matte in the fourth channel."""
    if stored.shape[2:] == (4,) and stored[..., 3].min() < stored[..., 3].max():
        return np.ascontiguousarray(stored[..., 3])
    return one_channel(stored, path, "alpha")
