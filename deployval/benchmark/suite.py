"""Time several cases, one after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.benchmark.case import Case
from deployval.benchmark.result import Row, read_bench
from deployval.benchmark.rows import row_of
from deployval.core.errors import RunError
from deployval.runs.folders import remove
from deployval.runs.writer import require_room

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


def stored_rows(folder: Path) -> Sequence[Row]:
    with suppress(RunError):
        return read_bench(folder).rows
    return ()


def drop_replaced_runs(folder: Path, replaced: Sequence[Row], rows: Sequence[Row]) -> None:
    """File by file, so that what a user keeps among them stays."""
    unused = {row.run for row in replaced} - {row.run for row in rows}
    for path in sorted((folder / RUNS_FOLDER).glob("*")):
        if f"{RUNS_FOLDER}/{path.name}" in unused:
            with suppress(RunError):  # no longer ours
                remove(reversed(require_room(path, exist_ok=True)), path.parent)
