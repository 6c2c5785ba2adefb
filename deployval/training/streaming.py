"""Run a stream of jobs to its end, on every rank, and store the whole as one run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from deployval.core.errors import DatasetError, DeployvalError
from deployval.core.evidence import Evidence
from deployval.core.options import Options
from deployval.core.truths import ImageRef
from deployval.pipeline.classes import Side
from deployval.pipeline.loading import LoadedModel
from deployval.pipeline.plan import Plan, make_plan
from deployval.pipeline.predictor import Predictor
from deployval.pipeline.progress import Advance, Progress
from deployval.pipeline.recording import run_config
from deployval.pipeline.runner import Job, run_batches
from deployval.pipeline.validation import planned_record, run_folder
from deployval.runs.chunks import Chunk
from deployval.runs.folders import locked
from deployval.runs.predictions_file import write_predictions
from deployval.runs.record import RunRecord
from deployval.runs.run import Run
from deployval.runs.timing import Setup
from deployval.runs.writer import RunWriter, require_room
from deployval.training.ranks import gathered
from deployval.training.sources import FileSource, LoaderSource

Source = FileSource | LoaderSource


def validate_stream(
    model: LoadedModel, source: Source, progress: Progress, across_ranks: bool = False
) -> Run:
    if model.options.save_dir:  # now, since a generator cannot be read again
        require_room(Path(model.options.save_dir).expanduser(), model.options.exist_ok)
    side = Side(model.name, model.recipe.names or (), model.class_count)
    plan = plan_stream(model.recipe.task, source, side, model.options)
    plan = replace(plan, resize=model.recipe.resize)
    with progress(model.name, len(plan.indices) or None) as advance:
        batches = source.batches(plan, model.batch)
        whole = collect(plan, plan.predictor(model), model.setup, batches, advance, across_ranks)
    record = planned_record(model, plan)
    return store(plan, record, whole, run_folder(model, model.options, record))


def loader_source(model: LoadedModel, loader: Any) -> LoaderSource:
    unnamed = tuple(map(str, range(model.class_count or 0)))
    return LoaderSource.open(loader, model.recipe.task, model.recipe.names or unnamed)


def plan_stream(task: str, source: Source, model: Side, options: Options) -> Plan:
    if getattr(source, "names_are_the_models", False) and not options.class_map:
        options = structs.replace(options, class_map="index")
    return make_plan(task, source.dataset, model, options)


def collect(
    plan: Plan,
    predictor: Predictor,
    setup: Setup,
    batches: Iterable[Sequence[Job]],
    advance: Advance,
    across_ranks: bool,
) -> Chunk:
    chunks: list[Chunk] = []
    failure = None
    try:
        run_batches(plan, predictor, setup, batches, chunks.append, advance)
    except DeployvalError as error:
        failure = error  # raised on every rank below, or the others would wait for ever
    outcomes = gathered((chunks, failure)) if across_ranks else [(chunks, failure)]
    for _, error_of_rank in outcomes:
        if error_of_rank:
            raise error_of_rank
    whole = Chunk.join([chunk for part, _ in outcomes for chunk in part])
    if not len(whole.evidence) and not whole.skipped:
        raise DatasetError(
            f"{plan.dataset.source} gave no image to score. A generator can be read only once."
        )
    return replace(whole, evidence=_each_image_once(whole.evidence))


def store(plan: Plan, record: RunRecord, whole: Chunk, folder: Path) -> Run:
    dataset = structs.replace(record.dataset, images=len(whole.evidence))
    record = structs.replace(record, dataset=dataset)
    with locked(folder):
        config = run_config(plan.options, record)
        writer = RunWriter.start(folder, record, config, plan.options.exist_ok)
        writer.chunks.append(whole)
        run = writer.finish(plan.task)
        write_predictions(run, plan.options.save_json)
    return run


def _each_image_once(evidence: Evidence) -> Evidence:
    """By rising id, so that neither shuffling nor the number of ranks changes a score."""
    firsts: dict[int | str, int] = {}
    for place, image in enumerate(evidence.images):
        if evidence.images[firsts.setdefault(image.id, place)].digest != image.digest:
            raise DatasetError(
                f"The loader gave two unlike images or targets the id {image.id!r}. Give each "
                "target an image_id of its own, and use no random transforms in validation."
            )
    ids = sorted(firsts, key=lambda image_id: (isinstance(image_id, str), image_id))
    kept = evidence.take(np.array([firsts[image_id] for image_id in ids], np.intp))
    images: list[ImageRef] = [replace(image, index=i) for i, image in enumerate(kept.images)]
    return Evidence(images, kept.columns, kept.counts)
