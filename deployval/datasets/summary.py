"""What a dataset holds and what is wrong with it, for `inspect`."""

from __future__ import annotations

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from deployval.core.errors import DatasetError
from deployval.datasets import paths
from deployval.datasets.columns import LabelColumns
from deployval.datasets.dataset import Dataset, Problem

_MAX_THREADS = 8
_IMAGES_AT_ONCE = 256  # handed to the threads together; bounds the wait after Ctrl-C


def summarize(dataset: Dataset, *, read_images: bool = True) -> dict[str, Any]:
    """JSON values. With `read_images`, every image is decoded to find the unreadable ones.

    `labeled`, `empty` and `missing_labels` add up to `images`.
    """
    missing = {i for i, entry in enumerate(dataset.entries) if not os.path.isfile(entry.path)}  # noqa: PTH113
    problems = list(dataset.problems)
    if read_images:
        reported = {(problem.file, problem.index) for problem in problems}
        found = _load_problems(dataset)
        problems += [problem for problem in found if (problem.file, problem.index) not in reported]
    return {
        "source": str(dataset.source),
        "format": dataset.format,
        "image_root": str(dataset.image_root),
        "images": len(dataset),
        "missing_images": len(missing),
        **_label_counts(dataset),
        "problems": [{"file": p.file, "line": p.line, "message": p.message} for p in problems],
    }


def _label_counts(dataset: Dataset) -> dict[str, Any]:
    labels = dataset.labels
    faulty = {problem.index for problem in dataset.problems} - {None}
    labeled = len(dataset) - len(faulty) if labels else 0
    missing = len(dataset) - labeled
    objects: Counter[str] = Counter()
    notes: dict[str, int] = {}
    if isinstance(labels, LabelColumns):
        labeled, missing = len(np.unique(labels.images)), labels.missing_files
        notes = dict(labels.notes)
        counts = np.bincount(labels.classes, minlength=len(dataset.names)).tolist()
        for name, count in zip(dataset.names, counts, strict=True):
            objects[name] += count
    return {
        "labeled": labeled,
        "empty": len(dataset) - labeled - missing,
        "missing_labels": missing,
        "objects": sum(objects.values()),
        "classes": dict(objects),
        "notes": notes,
    }


def _load_problems(dataset: Dataset) -> list[Problem]:
    def check(index: int) -> Problem | None:
        try:
            dataset.load(index)
        except DatasetError as failure:
            targets = dataset.labels.target_files(index) if dataset.labels else ()
            named = (file for file in targets if str(failure).startswith(str(file)))
            return paths.problem_from(failure, next(named, dataset.entries[index].path), index)
        return None

    problems: list[Problem] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        for start in range(0, len(dataset), _IMAGES_AT_ONCE):
            indices = range(start, min(start + _IMAGES_AT_ONCE, len(dataset)))
            problems += filter(None, pool.map(check, indices))
    return problems
