"""An image's size and EXIF orientation, from its header alone."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from deployval.core.arrays import Size
from deployval.core.errors import DatasetError

MAX_PIXELS = 250_000_000

_ORIENTATION_TAG = 0x0112
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN, _JPEG_EXIF = 0xDA, 0xE1
_MAX_JPEG_SEGMENTS = 100_000


@dataclass(frozen=True)
class Header:
    format: str
    stored_size: Size
    orientation: int = 1
    scan_start: int = 0  # of a JPEG: a thumbnail's end marker lies before it

    @property
    def upright_size(self) -> Size:
        height, width = self.stored_size
        return (width, height) if self.orientation >= 5 else (height, width)


def read_header(stream: BinaryIO, path: Path) -> Header:
    start = stream.read(64)
    if not start:
        raise DatasetError(f"{path} is empty, where an image was expected.")
    if start.startswith(b"version https://git-lfs"):
        raise DatasetError(f"{path} is a Git LFS pointer, not an image. Run `git lfs pull`.")
    try:
        if start.startswith(b"\xff\xd8"):
            header = _jpeg_header(stream)
        elif start.startswith(b"\x89PNG\r\n\x1a\n"):
            header = _png_header(stream)
        elif pfm := re.match(rb"P[Ff]\s+(\d+)\s+(\d+)\s", start):
            header = Header("PFM", (int(pfm[2]), int(pfm[1])))
        else:
            header = _other_header(stream, path)
    except struct.error:
        raise truncated(path) from None
    height, width = header.stored_size
    if height * width > MAX_PIXELS:
        raise DatasetError(
            f"{path} is {width}x{height}; the limit is {MAX_PIXELS:,} pixels. Cut it into tiles."
        )
    if not height * width:
        raise DatasetError(f"{path} is damaged: its header gives no size.")
    return header


def truncated(path: Path) -> DatasetError:
    return DatasetError(f"{path} is truncated: it ends before the image does. Copy it again.")


def _jpeg_header(stream: BinaryIO) -> Header:
    size, orientation = (0, 0), None
    position = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        stream.seek(position)
        prefix, marker, length = struct.unpack(">BBH", stream.read(4))
        if prefix != 0xFF or marker in (0x00, 0xFF):  # padding, which decoders pass over
            position += 1
            continue
        if marker == _JPEG_SCAN:
            break
        if marker in _JPEG_FRAMES:
            size = struct.unpack(">xHH", stream.read(5))
        elif marker == _JPEG_EXIF and orientation is None and stream.read(6) == b"Exif\0\0":
            orientation = _exif_orientation(stream.read(max(length - 8, 0)))
        position += 2 + length
    return Header("JPEG", size, orientation or 1, position)


def _png_header(stream: BinaryIO) -> Header:
    """Walks every chunk: EXIF may follow the pixels, and a missing end shows truncation."""
    stream.seek(16)
    width, height = struct.unpack(">II", stream.read(8))
    position, orientation, kind = 8, 1, b""
    while kind != b"IEND" and 0 < height * width <= MAX_PIXELS:
        stream.seek(position)
        length, kind = struct.unpack(">I4s", stream.read(8))
        if not kind.isalpha():
            raise struct.error
        if kind == b"eXIf":
            orientation = _exif_orientation(stream.read(min(length, 2**16)))
        position += 12 + length
    return Header("PNG", (height, width), orientation)


def _other_header(stream: BinaryIO, path: Path) -> Header:
    from PIL import Image

    stream.seek(0)
    try:
        with Image.open(stream) as image:
            tags = image.getexif()
            orientation = tags.get(_ORIENTATION_TAG, 1)
            orientation = orientation if orientation in range(1, 9) else 1
            if image.format == "TIFF":  # OpenCV turns these upright whatever it is told
                stored = Header("TIFF", (int(tags[257]), int(tags[256])), orientation)
                return Header("TIFF", stored.upright_size)
            return Header(str(image.format), (image.height, image.width), orientation)
    except Image.DecompressionBombError as failure:
        raise DatasetError(f"{path} has too many pixels. {failure}") from None
    except (OSError, ValueError, KeyError, SyntaxError):
        raise DatasetError(
            f"{path} is damaged, or is not a JPEG, PNG, BMP, TIFF, WebP, GIF or AVIF image."
        ) from None


def _exif_orientation(exif: bytes) -> int:
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass  # viewers, and so labeling tools, show an image with broken EXIF as it is stored
    return 1
