"""Where built plans and decoded images are kept."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder(kind: str) -> Path:
    """A folder under DEPLOYVAL_CACHE_DIR, by default ~/.cache/deployval. It is created."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("DEPLOYVAL_CACHE_DIR") or user_cache / "deployval") / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder
