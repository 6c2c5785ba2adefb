"""Reading images: one read of the file, one decode, and nothing half-read let through."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path

import numpy as np

from deployval.core.arrays import Image, Size
from deployval.core.errors import DatasetError
from deployval.core.files import read_limited
from deployval.datasets.headers import Header, read_header, truncated
from deployval.datasets.image_cache import cached

MAX_FILE_BYTES = 1024**3

_JPEG_END = b"\xff\xd9"
# For each EXIF orientation: whether to transpose, and then OpenCV's flip code.
_UPRIGHT = {2: (0, 1), 3: (0, -1), 4: (0, 0), 5: (1, None), 6: (1, 1), 7: (1, -1), 8: (1, 0)}


def read_bytes(path: Path) -> bytes:
    return read_limited(path, DatasetError, MAX_FILE_BYTES)


def read_image(
    path: Path, declared_size: Size | None = None, cache: str | None = None
) -> tuple[Image, bytes]:
    """The image and the SHA-256 of its file. With `cache` "ram" the array is read-only."""
    if cache:
        return cached(cache, path, declared_size, lambda: read_image(path, declared_size))
    content = read_bytes(path)
    header = read_header(io.BytesIO(content), path)
    orientation = _orientation_to_apply(header, declared_size, path)
    decode = _decode_whole_jpeg if header.format == "JPEG" else _decode
    return _turned(decode(content, header, path), orientation), hashlib.sha256(content).digest()


def image_size(path: Path) -> Size:
    """The upright height and width, from the header."""
    if not path.is_file():
        raise DatasetError(f"{path} does not exist.")
    try:
        with path.open("rb") as stream:
            return read_header(stream, path).upright_size
    except OSError as failure:
        raise DatasetError(f"{path} cannot be read: {failure.strerror}.") from None


def _orientation_to_apply(header: Header, declared_size: Size | None, path: Path) -> int:
    if declared_size is None or tuple(declared_size) == header.upright_size:
        return header.orientation
    if tuple(declared_size) == header.stored_size:
        return 1
    height, width = header.upright_size
    raise DatasetError(
        f"{path} is {width}x{height}, but its annotations say "
        f"{declared_size[1]}x{declared_size[0]}. Use the image that was labeled, "
        "or export the annotations again."
    )


def _decode_whole_jpeg(content: bytes, header: Header, path: Path) -> Image:
    """libjpeg fills a missing part with mid-gray and only warns."""
    if content.rfind(_JPEG_END, header.scan_start) < 0:
        raise truncated(path)
    image = _decode(content, header, path)
    if image[-1, -1].tolist() == [128, 128, 128]:
        # Gray by nature, or cut and given a new end? Only the latter has a use for more data.
        end = content.find(_JPEG_END, header.scan_start)
        longer = content[:end] + bytes(range(255)) + _JPEG_END
        if (_decode_with_pillow(content, path) != _decode_with_pillow(longer, path)).any():
            raise truncated(path)
    return image


def _decode(content: bytes, header: Header, path: Path) -> Image:
    from deployval.core.opencv import cv2

    if header.format in ("GIF", "AVIF"):  # which most builds of OpenCV lack
        return _decode_with_pillow(content, path)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None or image.shape != (*header.stored_size, 3):
        raise _undecodable(path)
    return image


def _decode_with_pillow(content: bytes, path: Path) -> Image:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(content)) as image:
            return np.ascontiguousarray(np.asarray(image.convert("RGB"))[..., ::-1])
    except (OSError, ValueError, SyntaxError, RuntimeError):
        raise _undecodable(path) from None


def _undecodable(path: Path) -> DatasetError:
    return DatasetError(
        f"{path} cannot be decoded: it is damaged, or does not hold 8-bit or 16-bit pixels."
    )


def _turned(image: Image, orientation: int) -> Image:
    if orientation == 1:
        return image
    from deployval.core.opencv import cv2

    transpose, flip = _UPRIGHT[orientation]
    image = cv2.transpose(image) if transpose else image
    return image if flip is None else cv2.flip(image, flip)
