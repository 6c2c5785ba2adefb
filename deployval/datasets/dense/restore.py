"""Degraded pictures with their clean targets, which may be larger by a whole factor."""

from __future__ import annotations

import numpy as np

from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Target, open_split
from deployval.datasets.images import read_image
from deployval.datasets.paths import IMAGE_SUFFIXES

_LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
_SUFFIXES = (*_LOSSLESS, *sorted(IMAGE_SUFFIXES.difference(_LOSSLESS)))


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request, "inputs")
    folder = split.folder("target_dir", split.text("targets_dir", "targets"))
    inputs = split.folder("input_dir", "inputs")
    stems = split.stem_suffixes("target_stem_suffix", ("",))
    return split.paired([Target(folder, _SUFFIXES, stems, inputs)], _decode)


def _decode(pair: Pair) -> DenseMap:
    picture = read_image(pair.path())[0]
    (height, width), (rows, columns) = pair.size, picture.shape[:2]
    factor = rows // height
    if (rows, columns) != (height * factor, width * factor):
        raise DatasetError(
            f"{pair.path()} is {columns}x{rows}, but its input is {width}x{height}. A target must "
            "be as large as its input, or larger by a whole factor."
        )
    from deployval.core.opencv import cv2

    planes = np.empty((3, rows, columns), np.float32)
    for channel, plane in zip(cv2.split(picture), planes[::-1], strict=True):
        np.divide(channel, np.float32(255), out=plane, dtype=np.float32)
    return DenseMap(planes.transpose(1, 2, 0))
