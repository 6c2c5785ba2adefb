"""Time by stage, for one batch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Clock:
    def __init__(self) -> None:
        self.seconds = {"preprocess": 0.0, "inference": 0.0, "postprocess": 0.0}
        self.calls = 0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[name] += perf_counter() - start
        self.calls += name == "inference"
