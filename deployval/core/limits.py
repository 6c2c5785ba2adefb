"""Which of a model's raw predictions are kept."""

from __future__ import annotations

from dataclasses import dataclass

from deployval.core.arrays import Array


@dataclass(frozen=True)
class Limits:
    conf: float = 0.001  # scores above this are kept
    iou: float = 0.6
    max_det: int = 300
    # For each model class, the group within which NMS runs, where several are scored as one.
    groups: Array | None = None

    def groups_of(self, classes: Array) -> Array:
        return classes if self.groups is None else self.groups[classes]
