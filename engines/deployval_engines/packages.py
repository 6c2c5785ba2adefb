"""Import optional packages, naming the pip line when one is missing."""

from __future__ import annotations

import importlib
from typing import Any

from deployval_engines.errors import MissingPackageError


def require(module: str, *, purpose: str, install: str) -> Any:
    """Import `module`, or say that `purpose` needs `pip install <install>`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            f"Run: pip install {install}"
        ) from error
