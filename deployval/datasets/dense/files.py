"""Reading a target file as the numbers that it stores."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError
from deployval.datasets.headers import read_header
from deployval.datasets.images import read_bytes


def read_map(path: Path, indexed: bool = False) -> Array:
    """Height x width [x channels in RGB order], in the file's own type.

    With `indexed`, a palette image gives its indices and a 1-bit image 0 and 1.
    """
    content = read_bytes(path)
    if path.suffix.lower() == ".npy":
        values = _read_array(content, path)
    else:
        read_header(io.BytesIO(content), path)  # refuses what is cut short or too large
        values = _read_indices(content, path) if indexed else _read_pixels(content, path)
    return values[..., 0] if values.shape[2:] == (1,) else values


def one_channel(values: Array, path: Path, meaning: str) -> Array:
    """Editors often save gray as three equal channels, with or without an opaque fourth."""
    if values.ndim == 2:
        return values
    if values.shape[2] <= 4:
        colors = 3 if values.shape[2] > 2 else 1
        opaque = values.dtype.kind == "u" and (values[..., colors:] == np.iinfo(values.dtype).max)
        is_gray = (values[..., :colors] == values[..., :1]).all()
        if is_gray and (values.shape[2] == colors or np.all(opaque)):
            return np.ascontiguousarray(values[..., 0])
    raise DatasetError(
        f"{path} has {values.shape[2]} channels that differ; expected one channel of {meaning}."
    )


def _read_array(content: bytes, path: Path) -> Array:
    try:
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, OverflowError) as failure:
        raise DatasetError(f"{path} is not a whole NumPy array of numbers: {failure}") from None
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise DatasetError(
            f"{path} holds {values.dtype} of shape {list(values.shape)}; "
            "expected numbers as height x width, or height x width x channels."
        )
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return values[0] if values.ndim == 3 and len(values) == 1 and values.shape[2] > 4 else values


def _read_pixels(content: bytes, path: Path) -> Array:
    from deployval.core.opencv import cv2

    try:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        values = None
    if values is None:
        raise _undecodable(path)
    if values.ndim == 2:
        return values
    return values[..., ::-1] if values.shape[2] == 3 else values[..., [2, 1, 0, 3]]


def _read_indices(content: bytes, path: Path) -> Array:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(content)) as image:
            values = np.asarray(image)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        raise _undecodable(path) from None
    if values.dtype == bool:
        return (values.view(np.uint8) > 0).view(np.uint8)  # Pillow stores True as 255
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _undecodable(path: Path) -> DatasetError:
    return DatasetError(f"{path} cannot be decoded: it is damaged. Copy it again.")
