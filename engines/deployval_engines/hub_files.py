"""The settings files of a Hugging Face model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from deployval_engines.errors import EngineError


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise EngineError(f"{path} cannot be read as JSON: {error}. Copy it again.") from error
    return settings if isinstance(settings, dict) else {}
