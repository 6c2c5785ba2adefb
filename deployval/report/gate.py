"""A gate's result as people read it."""

from __future__ import annotations

from deployval.parity.results import Check, GateResult
from deployval.report.comparison import (
    difference_lines,
    keys_table,
    next_steps,
    note_lines,
    setup_lines,
)
from deployval.report.console import figure
from deployval.report.page import Block, Line, Page, Table
from deployval.runs.run import Run

_RELATIONS = {"min": "at least ", "max": "at most ", "is": ""}


def gate_page(result: GateResult, run: Run, baseline: Run | None) -> Page:
    name = result.run.model
    columns = ("Result", "Key", "Value", "Limit", "Basis")
    details: list[Block] = [Table(columns, [_row(check) for check in result.checks], len(columns))]
    if result.difference and baseline:
        details.insert(0, keys_table(["baseline", name], [result.difference]))
        details += difference_lines(result.difference)
        details += setup_lines(f"The baseline, {baseline.record.model.name},", baseline)
    return Page(
        f"Gate for {name} on {result.images} images ({result.task})",
        [Line(result.sentence, result.verdict)],
        [*details, *setup_lines(name, run), *note_lines(result.notes, [run])],
        next_steps(result, [result.diagnose]),
    )


def _row(check: Check) -> list[str]:
    value, limit = (v if isinstance(v, str) else figure(v) for v in (check.value, check.limit))
    outcome = "pass" if check.passed else "FAIL"
    return [outcome, check.key, value, _RELATIONS[check.bound] + limit, check.basis]
