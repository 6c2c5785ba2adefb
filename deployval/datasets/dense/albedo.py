"""Images with their surfaces' own colors, as arrays of linear RGB."""

from __future__ import annotations

from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Target, open_split
from deployval.datasets.dense.shares import as_shares


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request)
    inputs = split.folder("input_dir", "images")
    target = Target(split.folder("albedo_dir", "albedo"), (".npy",), replaces=inputs)
    return split.paired([target], _decode)


def _decode(pair: Pair) -> DenseMap:
    colors = pair.read()
    if colors.shape[2:] != (3,) or colors.dtype.kind != "f":
        raise DatasetError(
            f"{pair.path()} holds {colors.dtype} of shape {list(colors.shape)}; expected linear "
            "RGB as floats from 0 to 1, height x width x 3."
        )
    return DenseMap(as_shares(colors, pair.path()))
