"""Tasks turn predictions and ground truth into metrics."""

from __future__ import annotations

import importlib

from deployval.core.errors import OptionError, nearest_hint
from deployval.tasks.task import Task

# Each is a module of this package that defines TASK.
TASK_NAMES = (
    *("detect", "segment", "pose", "obb", "classify", "semantic", "panoptic", "depth"),
    *("normal", "edge", "restore", "albedo", "matte", "ocr", "point"),
)


def task_class(name: str) -> type[Task]:
    if name not in TASK_NAMES:
        raise OptionError(
            f"There is no task {name!r}.{nearest_hint(name, TASK_NAMES)} "
            f"The tasks are: {', '.join(TASK_NAMES)}."
        )
    return importlib.import_module(f"{__name__}.{name}").TASK
