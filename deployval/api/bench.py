"""bench: latency, throughput and memory on this machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.benchmark.request import command_for, make_cases
from deployval.benchmark.result import BenchResult, Row
from deployval.benchmark.suite import RUNS_FOLDER, drop_replaced_runs, rows_of, stored_rows
from deployval.core.errors import RunError
from deployval.model import as_model
from deployval.report.bench import print_bench
from deployval.report.bench_files import BENCH_FILES, write_bench
from deployval.report.console import progress_for
from deployval.runs.folders import choose_folder, locked, refuse_if_taken
from deployval.runs.host import this_host


def bench(
    *models: Any,
    engine: str | Iterable[str] | None = None,
    batch: int | str | Iterable[int] | None = None,
    threads: int | str | Iterable[int] | None = None,
    samples: int | str | None = None,
    duration: float | str | None = None,
    shapes: str | Mapping[str, Sequence[int]] | None = None,
    **options: Any,
) -> BenchResult:
    """Time every model with every engine, batch and thread count, and store the result.

    With `data`, real images go the whole way to predictions and accuracy is added; without it,
    the engine is timed alone. Raises if no row ran.
    """
    listed = [m for entry in models for m in (entry if type(entry) in (list, tuple) else [entry])]
    sources = [(model.source, model.options) for model in map(as_model, listed)]
    given = {"engine": engine, "batch": batch, "threads": threads, **options}
    given |= {"samples": samples, "duration": duration, "shapes": shapes}
    cases = make_cases(sources, given)
    first = cases[0].options
    folder = choose_folder(first, "bench", Path(cases[0].name).stem)
    result = BenchResult(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=command_for(sources, given),
        data=first.data,
        save_dir=str(folder),
        host=this_host(),
    )
    with locked(folder), progress_for(first.verbose)("Timing", len(cases)) as advance:
        # Earlier results stay until there are new ones. A run guards its own folder.
        in_the_way = BENCH_FILES if first.exist_ok else (*BENCH_FILES, RUNS_FOLDER)
        refuse_if_taken(folder, in_the_way, first.exist_ok)
        replaced = stored_rows(folder)
        for row in rows_of(cases, folder):
            result = replace(result, rows=(*result.rows, row))
            if not all(row.error for row in result.rows):
                write_bench(result, folder)  # after every row, so that Ctrl-C loses only one
            advance(1)
    if all(row.error for row in result.rows):
        if not (first.save_dir or any(folder.iterdir())):
            folder.rmdir()
        raise RunError(_causes(result.rows))
    drop_replaced_runs(folder, replaced, result.rows)
    if first.verbose:
        print_bench(result)
    return result


def _causes(rows: Sequence[Row]) -> str:
    causes = list(dict.fromkeys(str(row.error) for row in rows))
    if len(rows) == 1:
        return f"{rows[0].model} could not be timed. {causes[0]}"
    return "\n  ".join(["Nothing could be timed:", *causes])
