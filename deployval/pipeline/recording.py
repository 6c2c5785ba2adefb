"""Describe a planned validation for run.json and config.yaml."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import msgspec

from deployval.core.options import PYTHON_ONLY, Options
from deployval.core.version import __version__
from deployval.datasets.dataset import Dataset
from deployval.pipeline.loading import LoadedModel, source_text
from deployval.pipeline.plan import Plan
from deployval.recipes.function_digest import function_label
from deployval.recipes.serialization import recipe_to_data
from deployval.runs.record import DatasetRecord, Fingerprints, ModelRecord, RunRecord, fingerprint
from deployval.runs.timing import Setup

# config.yaml uses LibreYOLO's names.
_CONFIG_NAMES = dict(batch="batch_size", conf="conf_thres", iou="iou_thres", workers="num_workers")


def model_record(model: LoadedModel, plan: Plan) -> ModelRecord:
    return ModelRecord(
        name=model.name,
        source=source_text(model.source),
        sha256=model.digest,
        bytes=model.bytes,
        recipe=recipe_to_data(model.recipe),
        recipe_reason=model.match.reason,
        class_table=tuple(plan.classes.model.tolist()) if plan.classes else None,
        augment=plan.options.augment,
    )


def run_record(
    plan: Plan, model: ModelRecord, setup: Setup | None, notes: tuple[str, ...] = ()
) -> RunRecord:
    dataset, scoring = plan.dataset, plan.task.scoring
    engine = setup and (
        setup.engine,
        setup.device.partition(":")[0],
        setup.provider,
        setup.precision,
    )
    assumed = plan.classes.assumption if plan.classes else None
    return RunRecord(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        model=model,
        dataset=DatasetRecord(
            source=str(dataset.source.absolute()),
            image_root=str(dataset.image_root.absolute()),
            format=dataset.format,
            split=plan.options.split,
            labeled=dataset.labels is not None,
            category_ids=(0,) if scoring.single_cls else dataset.category_ids,
            images=len(plan.indices),
        ),
        scoring=scoring,
        fingerprints=Fingerprints(
            dataset=dataset_fingerprint(dataset, plan.indices),
            # The dataset's fingerprint has the names; without labels they are the model's.
            scoring=fingerprint(msgspec.structs.replace(scoring, names=(), traits={})),
            model=fingerprint(model.sha256, model.recipe, model.class_table, model.augment, engine),
        ),
        shard=plan.options.shard,
        skipped=plan.skipped,
        setup=setup,
        versions={"deployval": __version__},
        options=given_options(plan.options),
        notes=(*notes, assumed) if assumed else notes,
    )


def dataset_fingerprint(dataset: Dataset, indices: Sequence[int]) -> str:
    subset = list(indices) if len(indices) < len(dataset) else None
    return fingerprint(dataset.fingerprint(), subset)


def given_options(options: Options) -> dict[str, Any]:
    """Those that differ from the defaults, as JSON values."""
    defaults = _as_data(Options())
    given = {name: value for name, value in _as_data(options).items() if value != defaults[name]}
    if options.val_loss and options.data:  # only such a run can be resumed or merged
        given["loss_fn"] = function_label(options.loss_fn)
    return given


def run_config(options: Options, record: RunRecord) -> dict[str, Any]:
    """Every option, with what was left to the defaults resolved."""
    values = {"model": record.model.source or record.model.name, **_as_data(options)}
    if record.setup and record.model.recipe:
        setup = record.setup
        values |= dict(batch=setup.batch, workers=setup.workers, threads=setup.threads)
        values |= dict(engine=setup.engine, device=setup.device, recipe=record.model.recipe)
        values["imgsz"] = record.model.recipe["resize"]["size"]
    config = {_CONFIG_NAMES.get(name, name): value for name, value in values.items()}
    return {"task": record.scoring.task, **config}


def _as_data(options: Options) -> dict[str, Any]:
    values = msgspec.structs.asdict(options)
    values |= {name: values[name] is not None for name in PYTHON_ONLY if name != "val_loss"}
    values |= {name: source_text(values[name]) for name in ("recipe", "recognizer")}
    return msgspec.json.decode(msgspec.json.encode(values))
