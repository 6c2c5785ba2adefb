"""A run's predictions as its task's results files."""

from __future__ import annotations

from deployval.runs.run import Run


def write_predictions(run: Run) -> None:
    categories = run.record.dataset.category_ids or range(len(run.record.scoring.names))
    run.task.write_results(run.evidence, categories, run.folder)
