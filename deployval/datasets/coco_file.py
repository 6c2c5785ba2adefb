"""The layout of a COCO annotations file. Shapes stay unparsed until a task needs them."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from deployval.core.errors import DatasetError
from deployval.core.files import MAX_JSON_BYTES, read_json, read_limited

_ABSENT = Raw(b"null")


class CocoImage(Struct, gc=False):
    id: int | str
    file_name: str = ""
    width: float | None = None
    height: float | None = None


class Annotation(Struct, gc=False):
    image_id: int | str | None = None
    category_id: int | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | int | None = None
    segmentation: Raw = _ABSENT
    keypoints: Raw = _ABSENT
    obb: Raw = _ABSENT
    attributes: Raw = _ABSENT


class Category(Struct):
    id: int
    name: str | int | None = None
    supercategory: str | int | None = None
    keypoints: list[str | int] | None = None


class Document(Struct):
    images: list[CocoImage]
    categories: list[Category]
    annotations: list[Annotation] | None = None


class _RawAnnotations(Struct):
    annotations: list[Raw]


def read_document(file: Path) -> Document:
    try:
        return read_json(file, DatasetError, Document, strict=False)
    except DatasetError as failure:
        if "Expected `object`, got `array`." in str(failure):
            raise DatasetError(
                f"{file} is a list, like a results file. A COCO annotations file is an object "
                "with images, annotations and categories."
            ) from None
        raise


def annotation_lines(file: Path, wanted: Collection[int]) -> dict[int, int]:
    """The line on which each wanted annotation starts. A second pass, paid only for faults."""
    content = read_limited(file, DatasetError, MAX_JSON_BYTES)
    body = memoryview(content)[content.find(b"{") :]
    annotations = msgspec.json.decode(body, type=_RawAnnotations).annotations
    lines, line, counted, end = {}, 1, 0, 0
    for index, text in enumerate(map(bytes, annotations[: max(wanted) + 1])):
        start = content.find(text, end)
        end = start + len(text)
        if index in wanted:
            line, counted = line + content.count(b"\n", counted, start), start
            lines[index] = line
    return lines
