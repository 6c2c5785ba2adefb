"""Images without labels, which are enough to time a model or to compare two."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from deployval.datasets import paths
from deployval.datasets.dataset import Dataset


def read_unlabeled(source: Path, images: Sequence[Path]) -> Dataset:
    root, entries = paths.numbered_entries(images)
    return Dataset(
        source, "images", root, entries, None, problems=(*paths.missing_images(entries),)
    )
