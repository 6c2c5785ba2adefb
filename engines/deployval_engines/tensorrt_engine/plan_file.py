"""Plans on disk, and the metadata that their makers put before or beside them."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from deployval_engines.errors import EngineError
from deployval_engines.metadata import as_onnx_metadata


@dataclass(frozen=True)
class PlanFile:
    plan: memoryview
    metadata: Mapping[str, str]
    files: tuple[str, ...]


def read_plan_file(path: Path) -> PlanFile:
    data = memoryview(_read(path))
    # Ultralytics: a length, that much JSON, the plan. A bare plan's magic is no possible length.
    end = 4 + int.from_bytes(data[:4], "little")
    if end < len(data) and (header := _json_object(data[4:end])) is not None:
        # Copied, so that the plan starts on an aligned address.
        return PlanFile(memoryview(bytes(data[end:])), as_onnx_metadata(header), (str(path),))
    sidecar = sidecar_path(path)
    if not sidecar.exists():
        return PlanFile(data, {}, (str(path),))
    metadata = _json_object(memoryview(_read(sidecar)))
    if metadata is None:
        raise EngineError(
            f"{sidecar} should hold the metadata of {path.name} as a JSON object, and does not. "
            "Copy it again, or delete it and name a recipe."
        )
    return PlanFile(data, as_onnx_metadata(metadata), (str(path), str(sidecar)))


def write_plan_file(path: Path, plan: memoryview, metadata: Mapping[str, str]) -> None:
    """The plan stays bare, so that trtexec, DeepStream and Triton load it too."""
    write_whole(path, plan)
    write_whole(sidecar_path(path), memoryview(json.dumps(dict(metadata), indent=2).encode()))


def sidecar_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def write_whole(path: Path, data: memoryview) -> None:
    """Another process sees all of the file or none of it."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise EngineError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise EngineError(f"{path} cannot be read: {error.strerror}.") from error


def _json_object(data: memoryview) -> dict[str, object] | None:
    try:
        value = json.loads(str(data, "utf-8-sig"))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
