"""One thing to time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.benchmark.loop import Budget
from deployval.benchmark.result import Row
from deployval.core.options import Options
from deployval.pipeline.loading import model_name


@dataclass(frozen=True)
class Case:
    source: Any
    options: Options
    budget: Budget = field(default_factory=Budget)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    exact_batch: bool = True  # otherwise a model with a batch of its own runs at that
    run_folder: Path | None = None  # where to validate it too, if the data has labels
    label: str | None = None

    @property
    def name(self) -> str:
        return self.label or model_name(self.source)

    @property
    def serial_options(self) -> Options:
        """One call at a time, of one image unless more are asked for."""
        return replace(self.options, workers=0, batch=self.options.batch or 1)

    def failed(self, cause: str) -> Row:
        asked = self.options.given(("engine", "device", "batch", "threads"))
        return Row(model=self.name, error=cause, **asked)
