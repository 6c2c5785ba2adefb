"""Found and labeled objects to and from evidence."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, TypeVar

from deployval.core.arrays import Array
from deployval.core.evidence import Row, pack_bytes, unpack_bytes
from deployval.core.predictions import Instances, Rows
from deployval.core.truths import InstanceTruth

RowsT = TypeVar("RowsT", bound=Rows)


def to_columns(objects: Rows, prefix: str = "") -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for field in fields(objects):
        name, column = prefix + field.name, getattr(objects, field.name)
        if column is not None:
            columns.update(pack_bytes(name, column) if column.dtype == object else {name: column})
    return columns


def found_in(columns: Row) -> Instances:
    """From one image's row, or from `Evidence.columns` for all images."""
    return _from_columns(Instances, columns, "")


def truth_in(columns: Row) -> InstanceTruth:
    return _from_columns(InstanceTruth, columns, "truth_")


def _from_columns(kind: type[RowsT], columns: Row, prefix: str) -> RowsT:
    values: dict[str, Any] = {}
    for field in fields(kind):
        name = prefix + field.name
        if name in columns:
            packed = f"{name}_lengths" in columns
            values[field.name] = unpack_bytes(name, columns) if packed else columns[name]
    return kind(**values)
