"""Makers keep JSON in some formats and strings in ONNX. Engines report the ONNX form."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def as_onnx_metadata(native: Mapping[str, Any]) -> dict[str, str]:
    """LibreYOLO writes collections as JSON; Ultralytics writes them as Python literals."""
    if "libreyolo_version" in native or "model_family" in native:
        return {
            key: json.dumps(value) if isinstance(value, (dict, list)) else str(value)
            for key, value in native.items()
        }
    return {key: str(_with_integer_keys(value)) for key, value in native.items()}


def _with_integer_keys(value: Any) -> Any:
    """JSON turned the class ids into text."""
    if isinstance(value, dict) and all(str(key).isdecimal() for key in value):
        return {int(key): item for key, item in value.items()}
    return value
