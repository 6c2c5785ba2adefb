"""A direction for every pixel: x to the right, y down and z away from the camera."""

from __future__ import annotations

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Target, open_split
from deployval.datasets.dense.files import read_map

_MIDDLE = 65535 / 2


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request)
    normals = Target(split.folder("normals_dir", "normals"))
    masks = Target(split.folder("masks_dir", "masks"), required=False)
    return split.paired([normals, masks], _decode)


def _decode(pair: Pair) -> DenseMap:
    """The vectors keep the length at which they are stored: only their direction is scored."""
    unturned = read_map(pair.path())
    stored = pair.fitted(unturned)
    if stored.dtype != np.uint16 or stored.shape[2:] != (3,):
        raise DatasetError(
            f"{pair.path()} has {stored[0, 0].size} channel(s) of {stored.dtype}; "
            "expected a 16-bit RGB PNG in which 0 is -1 and 65535 is 1."
        )
    planes = np.empty((3, *pair.size), np.float32)
    for channel, plane in enumerate(planes):
        np.subtract(stored[..., channel], np.float32(_MIDDLE), out=plane, dtype=np.float32)
    if steps := pair.turn_of(unturned):  # the directions turn with the picture
        planes[:2] = planes[1] * steps[1], planes[0] * steps[0]
    return DenseMap(planes.transpose(1, 2, 0), _with_a_direction(planes, pair.mask(1)))


def _with_a_direction(planes: Array, mask: Array | None) -> Array | None:
    """A zero vector is stored half a step off, and so would point wherever it was rounded."""
    directed = (planes[2] < -1) | (planes[2] > 1)
    if directed.all():
        return mask
    rest = ~directed
    directed[rest] = np.abs(planes[:2, rest]).max(axis=0) > 1
    return directed if mask is None else directed & mask
