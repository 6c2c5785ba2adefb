"""A run's predictions as its task's results files."""

from __future__ import annotations

from deployval.runs.run import Run


def write_predictions(run: Run, asked: bool) -> None:
    if not (asked or run.task.always_writes_results) or not len(run.evidence):
        return
    categories = run.record.dataset.category_ids or range(len(run.record.scoring.names))
    run.task.write_results(run.evidence, categories, run.folder)
    if run.record.dataset.format == "yolo":
        run.task.write_truth(run.evidence, categories, run.folder)
