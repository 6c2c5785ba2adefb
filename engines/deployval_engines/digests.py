"""Identify a model by its content."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path


def files_digest(files: Iterable[str | Path]) -> str:
    """SHA-256 of the files' bytes in order; for one file, what sha256sum prints."""
    digest = hashlib.sha256()
    for name in files:
        with Path(name).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
