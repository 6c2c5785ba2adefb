"""The one place where users' bytes, text and JSON are read."""

from __future__ import annotations

import codecs
import os
import re
import stat
from pathlib import Path
from typing import Any

import msgspec

from deployval.core.errors import DeployvalError

MAX_JSON_BYTES = 2 * 1024**3
MAX_TEXT_BYTES = 256 * 1024**2


def read_limited(path: str | Path, error: type[DeployvalError], limit: int) -> bytes:
    """The bytes of a regular file, refused unread if there are more than `limit`."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than reading a label file)
        if not stat.S_ISREG(status.st_mode):
            raise error(f"{path} is a folder or a device, where a file was expected.")
        if status.st_size > limit:
            raise error(
                f"{path} holds {status.st_size / 1024**2:,.1f} MB; "
                f"the limit for such a file is {limit / 1024**2:,.0f} MB."
            )
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.readall()
    except FileNotFoundError:
        raise error(f"{path} does not exist.") from None
    except OSError as failure:
        raise error(f"{path} cannot be read: {failure.strerror}.") from None
    except ValueError:
        raise error(f"{str(path)!r} is not a possible file name.") from None


def read_text(path: str | Path, error: type[DeployvalError], limit: int = MAX_TEXT_BYTES) -> str:
    return _decoded(read_limited(path, error, limit), path, error)


def read_json(
    path: str | Path, error: type[DeployvalError], type: Any = Any, *, strict: bool = True
) -> Any:
    """Decode as `type`. Without `strict`, "3" and 3.0 pass where an int is expected."""
    content = read_limited(path, error, MAX_JSON_BYTES)
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    try:
        return msgspec.json.decode(memoryview(content)[start:], type=type, strict=strict)
    except msgspec.ValidationError as failure:
        raise error(f"{path} does not have the expected layout: {failure}.") from None
    except RecursionError:
        raise error(f"{path} is nested too deeply to be read.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as failure:
        _decoded(content, path, error)
        raise error(_describe_json_failure(path, content, start, str(failure))) from None


def _decoded(content: bytes, path: str | Path, error: type[DeployvalError]) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as failure:
        line = content.count(b"\n", 0, failure.start) + 1
        raise error(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None


def _describe_json_failure(path: str | Path, content: bytes, start: int, reason: str) -> str:
    if not content[start:].strip():
        return f"{path} is empty, where JSON was expected."
    place = re.search(r" \(byte (\d+)\)", reason)
    offset = start + int(place[1]) if place else len(content)
    line = content.count(b"\n", 0, offset) + 1
    if not place:
        return f"{path}, line {line}: the JSON stops before its end. Copy or export it again."
    if re.search(rb"NaN|Infinity", content[max(offset - 1, 0) : offset + 9]):
        return f"{path}, line {line}: NaN or Infinity stands where a finite number is needed."
    reason = reason.replace(place[0], "").removeprefix("JSON is malformed: ")
    near = content[max(offset - 20, start) : offset + 20].decode("utf-8", "replace")
    return f"{path}, line {line}: not valid JSON ({reason}), near {' '.join(near.split())!r}."
