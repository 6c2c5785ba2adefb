"""Score predictions that were made elsewhere."""

from __future__ import annotations

import hashlib
from pathlib import Path

from msgspec.structs import replace

from deployval.core.errors import RunError
from deployval.core.evidence import Evidence
from deployval.core.options import Options
from deployval.core.truths import ImageRef
from deployval.datasets.images import image_size
from deployval.pipeline.classes import Side
from deployval.pipeline.plan import Plan, make_plan, open_data
from deployval.pipeline.recording import run_config, run_record
from deployval.runs.chunks import Chunk
from deployval.runs.folders import locked
from deployval.runs.record import ModelRecord
from deployval.runs.run import Run
from deployval.runs.writer import RunWriter, require_room
from deployval.tasks import task_class
from deployval.tasks.task import ResultIds


def score_results(path: Path, task: str, options: Options, folder: Path) -> Run:
    """Every entry is scored: conf, iou and max_det were its maker's to apply."""
    task_class(task)
    if path.resolve() in map(Path.resolve, require_room(folder, options.exist_ok)):
        raise RunError(f"{path} is part of the run in {folder}. Choose another save_dir.")
    dataset = open_data(task, options, needs_images=False)
    plan = make_plan(
        task, dataset, Side(path.name, dataset.names), replace(options, class_map="index")
    )
    evidence = _measure(path, plan)
    model = ModelRecord(
        name=path.name, source=str(path), sha256=hashlib.sha256(path.read_bytes()).hexdigest()
    )
    record = run_record(plan, model, None)
    with locked(folder):
        writer = RunWriter.start(folder, record, run_config(options, record), options.exist_ok)
        writer.chunks.append(Chunk(evidence))
        return writer.finish(plan.task)


def _measure(path: Path, plan: Plan) -> Evidence:
    dataset, used = plan.dataset, set(plan.indices)
    sizes = {
        entry.id: entry.size or (image_size(entry.path) if index in used else (1, 1))
        for index, entry in enumerate(dataset.entries)
    }
    predictions = plan.task.read_results(path, ResultIds(sizes, dataset.category_ids))
    assert dataset.labels is not None
    rows = []
    for index in plan.indices:
        entry = dataset.entries[index]
        size = sizes[entry.id]
        truth = plan.scored_truth(dataset.labels.truth(index, size))
        if truth is not None:
            row = plan.task.measure(plan.scored(predictions[index]), truth, size)
            rows.append((ImageRef(index, entry.id, entry.name, size, digest=""), row))
    return Evidence.from_rows(rows)
