"""A whole validation: load, plan, run, store."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deployval.core.errors import OptionError
from deployval.core.options import Options
from deployval.pipeline.gallery import draw_gallery
from deployval.pipeline.loading import LoadedModel, load_model
from deployval.pipeline.plan import Plan, plan_validation
from deployval.pipeline.progress import Progress, no_progress
from deployval.pipeline.recording import model_record, run_config, run_record
from deployval.pipeline.resuming import finished_indices, interrupted_folder, resumed_writer
from deployval.pipeline.runner import dataset_batches, run_batches
from deployval.recipes.recipe import Recipe
from deployval.runs.folders import choose_folder, locked
from deployval.runs.predictions_file import write_predictions
from deployval.runs.record import RunRecord
from deployval.runs.run import Run
from deployval.runs.writer import RunWriter, newest_run


def validate(
    source: Any,
    options: Options,
    progress: Progress = no_progress,
    *,
    fallback: Recipe | None = None,
    allow_unlabeled: bool = False,
) -> Run:
    """`fallback` is the recipe for a model without metadata."""
    with load_model(source, options, fallback) as model:
        plan = plan_validation(model, options, allow_unlabeled)
        record = planned_record(model, plan)
        indices = _share(plan)
        folder = run_folder(model, options, record)
        with locked(folder):
            if options.resume and (stored := newest_run(folder)):
                writer = resumed_writer(stored, record, plan)
                if stored.record.status == "complete":
                    return _with_files(stored, model, plan)
            else:
                config = run_config(options, record)
                writer = RunWriter.start(folder, record, config, options.exist_ok)
            finished = finished_indices(writer)
            remaining = [index for index in indices if index not in finished]
            with progress(model.name, len(indices)) as advance:
                advance(len(indices) - len(remaining))
                batches = dataset_batches(plan, remaining, model.batch)
                run_batches(plan, plan.predictor(model), model.setup, batches, writer.add, advance)
            return _with_files(writer.finish(plan.task), model, plan)


def planned_record(model: LoadedModel, plan: Plan) -> RunRecord:
    notes = (*model.match.assumptions, *model.engine.info.notes)
    return run_record(plan, model_record(model, plan), model.setup, notes)


def _share(plan: Plan) -> Sequence[int]:
    number, count = plan.options.shard or (1, 1)
    if count > max(len(plan.indices), 1):
        raise OptionError(f"{len(plan.indices)} images cannot make {count} shards.")
    return plan.indices[number - 1 :: count]


def run_folder(model: LoadedModel, options: Options, record: RunRecord) -> Path:
    searches = options.resume and not options.save_dir
    found = interrupted_folder(options, record) if searches else None
    return found or choose_folder(options, "val", run_label(model))


def run_label(model: LoadedModel) -> str:
    size = "x".join(map(str, dict.fromkeys(model.recipe.resize.size or ("any",))))
    return f"{Path(model.name).stem}_{size}"


def _with_files(run: Run, model: LoadedModel, plan: Plan) -> Run:
    write_predictions(run, plan.options.save_json)
    if plan.task.has_gallery and run.record.dataset.labeled:
        try:
            draw_gallery(run, plan, plan.predictor(model), model.setup.workers)
        except Exception as error:  # a picture never costs the run
            warnings.warn(f"The gallery could not be drawn: {error!r}", stacklevel=1)
    return run
