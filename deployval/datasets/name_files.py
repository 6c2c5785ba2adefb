"""Files with a class name a line, such as classes.txt."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from deployval.core.arrays import Array
from deployval.core.class_names import tidy_name
from deployval.core.errors import DatasetError
from deployval.core.files import read_text
from deployval.datasets import paths

USUAL = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def find(*folders: Path) -> Path | None:
    return next(filter(None, (paths.child(folder, *USUAL) for folder in folders)), None)


def read_names(file: Path) -> tuple[str, ...]:
    if names := tuple(filter(None, _lines(file))):
        return names
    raise DatasetError(f"{file} is empty; expected a class name on each line.")


def require_one_numbering(file: Path, classes: Array) -> None:
    """Some tools give an empty line an id. Labels that use such an id show that theirs did not."""
    empty = [place for place, name in enumerate(_lines(file)) if not name]
    if empty and (classes > empty[0]).any() and not np.isin(classes, empty).any():
        raise DatasetError(
            f"{file}, line {empty[0] + 1} is empty, so the ids of the classes after it are in "
            "doubt. Remove the line or, if it stands for an unused id, write a name on it."
        )


def _lines(file: Path) -> list[str]:
    return list(map(tidy_name, read_text(file, DatasetError).splitlines()))
