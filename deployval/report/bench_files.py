"""A benchmark as JSON, CSV and Markdown."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any

import msgspec

from deployval.benchmark.result import BENCH_FILE, BenchResult
from deployval.report.bench import bench_page
from deployval.report.markdown import to_markdown
from deployval.runs.chunks import atomic_file
from deployval.tasks.task import UNDEFINED

BENCH_FILES = (BENCH_FILE, "bench.csv", "bench.md")
_SETUP = ("model", "engine", "engine_version", "device", "precision", "batch", "threads", "timed")


def write_bench(result: BenchResult, folder: Path) -> None:
    texts = (as_csv(result), to_markdown(bench_page(result)))
    contents = (msgspec.json.encode(result), *(text.encode() for text in texts))
    for name, content in zip(BENCH_FILES, contents, strict=True):
        with atomic_file(folder / name) as file:
            file.write(content)


def as_csv(result: BenchResult) -> str:
    """One line a row, which stands alone. An undefined figure is empty, so no mean counts it."""
    keys = list(dict.fromkeys(key for row in result.rows for key in row.metrics))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_SETUP, "hardware", "power_mode", *keys, "warnings", "notes", "error"])
    for row in result.rows:
        setup = (*(getattr(row, name) for name in _SETUP), result.hardware(row), row.power_mode)
        values = (row.metrics.get(key, UNDEFINED) for key in keys)
        figures = ("" if value == UNDEFINED else value for value in values)
        remarks = (" ".join(row.warnings), " ".join(row.notes), row.error)
        writer.writerow(map(_never_a_formula, (*setup, *figures, *remarks)))
    return text.getvalue()


def _never_a_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
