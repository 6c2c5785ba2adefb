"""A depth map for every image, in meters."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Split, Target, open_split
from deployval.datasets.dense.files import one_channel

_SUFFIXES = (".png", ".npy", ".tif", ".tiff")
# Each maker's folder, and the units a meter that its format has by default.
_MAKERS = {"depths": ("LibreYOLO", 256.0), "depth": ("Ultralytics", 1000.0)}
_ADVICE = (
    "Set `depth_scale`, the stored units a meter, in the YAML or as an option: "
    "1000 for millimeters, 256 for KITTI."
)


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request)
    stems = split.stem_suffixes("depth_stem_suffix", ("", "_depth"))
    depths = Target(_folder(split, stems), _SUFFIXES, stems)
    ending = split.text("depth_mask_suffix", "_mask")
    masks = replace(depths, stem_suffixes=tuple(s + ending for s in stems), required=False)
    scale = _scale(split, depths)
    farthest = split.config.number("max_depth", 0) or None
    dataset = split.paired([depths, masks], partial(_decode, scale, farthest), farthest)
    return replace(dataset, traits={"depth_scale": scale}) if scale and dataset.labels else dataset


def _decode(scale: float | None, farthest: float | None, pair: Pair) -> DenseMap:
    stored = one_channel(pair.read(), pair.path(), "depths, not colors")
    depth = stored.astype(np.float32)
    if stored.dtype.kind == "f":
        valid = (depth > 0) & (depth < np.inf)
    elif scale is None:
        raise DatasetError(f"{pair.path()} holds whole numbers of an unknown unit. {_ADVICE}")
    else:
        valid = stored > 0
        depth /= np.float32(scale)
    if farthest:
        valid &= depth < farthest
    mask = pair.mask(1)
    return DenseMap(depth, valid if mask is None else valid & mask)


def _folder(split: Split, stems: tuple[str, ...]) -> str:
    if split.text("depths_dir", ""):
        return split.folder("depths_dir", "")
    found = [name for name in _MAKERS if any(split.find(Target(name, _SUFFIXES, stems)))]
    if len(found) > 1:
        raise DatasetError(
            f"{split.config.file} has maps in both `depths` and `depth`. "
            "Name one as `depths_dir` in the dataset's YAML."
        )
    return found[0] if found else "depths"


def _scale(split: Split, depths: Target) -> float | None:
    """As it is stated; or else, with a warning, the default of the one format that fits."""
    config = split.config
    if split.request.options.get("depth_scale") or config.values.get("depth_scale") is not None:
        scale = float(split.request.options.get("depth_scale") or config.number("depth_scale", 0))
        if scale <= 0:
            raise DatasetError(f"{config.file}: `depth_scale` is {scale:g}. {_ADVICE}")
        return scale
    if not any(file and file.suffix.lower() == ".png" for file in split.find(depths)):
        return None  # other files usually hold floats, which need no scale
    is_renamed = depths.folder != "depths" and split.text("depths_dir", "")
    if not config.values or is_renamed:
        raise DatasetError(f"{config.file} does not say in what unit its depths are. {_ADVICE}")
    maker, scale = _MAKERS[depths.folder]
    warnings.warn(
        f"{config.file} gives no depth_scale. Its folder `{depths.folder}` is that of {maker}, "
        f"whose default of {scale:g} is used. {_ADVICE}",
        stacklevel=1,
    )
    return scale
