"""Write a report to a file that the user named, who may have mistyped."""

from __future__ import annotations

import os
import re
from pathlib import Path

from deployval.core.errors import RunError

File = str | os.PathLike[str]

_OPENING_CHARACTERS = 65_536
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))


def write_text(file: File, text: str, *, replacing: re.Pattern[str] | None) -> None:
    """An earlier report starts as `replacing` does. With None, the text is appended."""
    path = Path(file).expanduser()
    try:
        if replacing and has_content(path):
            with path.open(encoding="utf-8-sig", errors="replace") as stream:
                opening = stream.read(_OPENING_CHARACTERS)
            if not replacing.match(opening):
                raise RunError(
                    f"{path} is not an earlier report of this kind, and would be lost. "
                    "Name another file, or remove it."
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if replacing else "a", encoding="utf-8", errors="replace") as stream:
            stream.write(text)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}.") from error


def has_content(file: File) -> bool:
    """A stream has none, even if /dev/stdout leads to a log file."""
    path = Path(file).expanduser()
    return path.parent not in _STREAM_FOLDERS and path.is_file() and path.stat().st_size > 0
