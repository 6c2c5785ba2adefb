"""Time several cases, one after another."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.benchmark.case import Case
from deployval.benchmark.result import Row
from deployval.benchmark.rows import row_of
from deployval.runs.run import is_run

RUNS_FOLDER = "accuracy"


def rows_of(cases: Sequence[Case], folder: Path) -> Iterator[Row]:
    """Threads do not change a score, so rows that differ only in them share one validation."""
    scored: dict[Any, Row] = {}
    for number, case in enumerate(cases, start=1):
        key = (case.name, case.options.engine, case.options.batch)
        earlier = scored.get(key)
        run_folder = None if earlier else folder / RUNS_FOLDER / str(number)
        row = row_of(dataclasses.replace(case, run_folder=run_folder))
        if row.run:
            scored[key] = row
        elif earlier and not row.error:
            notes = tuple(dict.fromkeys((*row.notes, *earlier.notes)))
            metrics = {**earlier.metrics, **row.metrics}
            row = replace(row, metrics=metrics, run=earlier.run, notes=notes)
        yield row


def drop_other_runs(folder: Path, rows: Sequence[Row]) -> None:
    """Those of a benchmark that this one replaced."""
    used = {folder / row.run for row in rows if row.run}
    for path in (folder / RUNS_FOLDER).glob("*"):
        if path.name.isdecimal() and is_run(path) and path not in used:
            shutil.rmtree(path)
