"""A command's JSON result, named by its file or by its folder."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from deployval.core.errors import RunError
from deployval.core.files import read_json

StoredT = TypeVar("StoredT")


def stored_file(source: str | PathLike[str], name: str) -> Path:
    path = Path(source).expanduser()
    return path if path.name == name else path / name


def holds(source: Any, name: str) -> bool:
    return isinstance(source, (str, PathLike)) and stored_file(source, name).is_file()


def read_versioned(path: Path, layout: type[StoredT], version: int) -> StoredT:
    """The version is checked first, since another one may have another layout."""
    data = read_json(path, RunError, dict[str, Any])
    found = data.get("format_version")
    if found is None:
        raise RunError(f"{path} has no format_version, so deployval did not write it.")
    if found != version:
        raise RunError(
            f"{path} has format version {found}, and this deployval reads version {version}. "
            "If a newer deployval wrote it, upgrade."
        )
    try:
        return msgspec.convert(data, layout)
    except msgspec.ValidationError as error:
        raise RunError(f"{path} is damaged: {error}.") from error
