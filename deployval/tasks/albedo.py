"""Albedo: the scores of restoration, on linear RGB."""

from __future__ import annotations

from deployval.core.arrays import Array
from deployval.tasks.restore import Restore


class Albedo(Restore):
    def displayed(self, colors: Array) -> Array:
        return colors ** (1 / 2.2)


TASK = Albedo
