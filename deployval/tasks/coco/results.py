"""COCO results files, in the dataset's own ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import DatasetError, abridged
from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances
from deployval.tasks.task import ResultIds


class Entry(msgspec.Struct, gc=False):
    image_id: int | str
    score: float


class Result(Entry, gc=False):
    """What every found object has. A task adds its own fields."""

    category_id: int


def write_results(
    path: Path, evidence: Evidence, categories: Sequence[int], fields: Mapping[str, Iterable[Any]]
) -> None:
    """One entry a detection. `fields` gives the task's own values, which may be lazy."""
    columns = {
        "image_id": (evidence.images[place].id for place in evidence.owners("scores")),
        "category_id": lazy_list(np.asarray(categories)[evidence["classes"]]),
        **fields,
        "score": lazy_list(evidence["scores"]),
    }
    write_entries(path, columns)


def write_entries(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    entries = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    with path.open("wb") as file:
        file.write(b"[")
        separator = b""
        while some := list(islice(entries, 20_000)):
            file.write(separator + msgspec.json.encode(some)[1:-1])
            separator = b","
        file.write(b"]\n")


def lazy_list(values: Array) -> Iterable[Any]:
    for start in range(0, len(values), 20_000):
        yield from values[start : start + 20_000].tolist()


def by_image(
    path: Path, results: Sequence[Result], ids: ResultIds, **columns: Array
) -> list[Instances]:
    """The entries, with the task's `columns` of Instances, as each image's predictions."""
    classes = classes_of(path, [result.category_id for result in results], ids)
    scores = np.array([result.score for result in results], np.float64)
    require_finite(path, scores, *(c for c in columns.values() if c.dtype != object))
    if len(scores) and 0 < columns["boxes"].max() <= 1.5:
        raise DatasetError(f"{path} holds shares of the image. Results must be in pixels.")
    found = Instances(scores=scores, classes=classes, **columns)
    return [found.take(rows) for rows in ranked_rows(images_of(path, results, ids), scores, ids)]


def images_of(path: Path, results: Sequence[Entry], ids: ResultIds) -> Array:
    """The place of each entry's image."""
    places = {str(image_id): place for place, image_id in enumerate(ids.images)}
    return _looked_up(path, "image", [str(result.image_id) for result in results], places)


def classes_of(path: Path, categories: list[int], ids: ResultIds) -> Array:
    indices = {category: index for index, category in enumerate(ids.categories)}
    return _looked_up(path, "category", categories, indices)


def ranked_rows(images: Array, scores: Array, ids: ResultIds) -> list[Array]:
    """For each image, its entries by falling score."""
    order = np.lexsort((-scores, images))
    return np.split(order, np.searchsorted(images[order], np.arange(1, len(ids.images))))


def require_finite(path: Path, *columns: Array) -> None:
    if not all(np.isfinite(column).all() for column in columns):
        raise DatasetError(f"{path} holds NaN or infinity.")


def _looked_up(path: Path, kind: str, values: list[Any], known: Mapping[Any, int]) -> Array:
    unknown = sorted(set(values) - known.keys())
    if unknown:
        raise DatasetError(
            f"{path} has {kind} ids that the dataset lacks: {abridged(unknown)}. "
            f"The dataset's are {abridged(known)}. Results must use the dataset's own ids."
        )
    return np.array([known[value] for value in values], np.int32)
