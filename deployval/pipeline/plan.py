"""Everything about a validation that is settled before its first image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deployval.core.errors import DatasetError, OptionError, OutputError
from deployval.core.limits import Limits
from deployval.core.options import DATASET_OPTION_TASKS, DATASET_OPTIONS, TASK_OPTIONS, Options
from deployval.datasets import open_dataset
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.pipeline.classes import ClassMapping, Side, map_classes
from deployval.pipeline.loading import LoadedModel
from deployval.pipeline.predictor import FlipPredictor, Predictor
from deployval.recipes.resize import Resize
from deployval.runs.record import Skipped
from deployval.tasks import task_class
from deployval.tasks.coco.backends import choose_backend
from deployval.tasks.task import Scoring, Task

_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Plan:
    options: Options
    dataset: Dataset
    indices: Sequence[int]  # the images of the whole run, all its shards together
    skipped: tuple[Skipped, ...]
    classes: ClassMapping | None  # None without labels, or for a task without classes
    task: Task
    resize: Resize | None = None  # the recipe's

    @property
    def limits(self) -> Limits:
        groups = self.classes.groups if self.classes else None
        return Limits(self.options.conf, self.options.iou, self.options.max_det, groups)

    def predictor(self, model: LoadedModel) -> Predictor:
        predictor = model.predictor(self.limits)
        return (
            FlipPredictor(predictor, self.task, self.limits) if self.options.augment else predictor
        )

    def scored(self, prediction: Any) -> Any:
        """A prediction in the scored classes."""
        if self.classes is None:
            return prediction
        try:
            return prediction.relabeled(self.classes.model)
        except IndexError:
            raise OutputError(
                f"The model predicts a class id past the {len(self.classes.model)} that are "
                "known of it. Name its classes in a recipe, or pass class_map."
            ) from None

    def scored_truth(self, truth: Any) -> Any:
        """None for an image that is left out by `classes`, or that has no labels."""
        return truth if self.classes is None else truth.relabeled(self.classes.truth)


def plan_validation(model: LoadedModel, options: Options, allow_unlabeled: bool = False) -> Plan:
    task = model.recipe.task
    task_class(task)
    dataset = open_data(task, options, allow_unlabeled=allow_unlabeled)
    classes = Side(model.name, model.recipe.names or (), model.class_count)
    return replace(make_plan(task, dataset, classes, options), resize=model.recipe.resize)


def open_data(task: str, options: Options, **request: bool) -> Dataset:
    if options.data is None:
        raise OptionError("No dataset is given. Pass data: a YAML, a COCO JSON or a folder.")
    extras = options.given(DATASET_OPTIONS)
    _refuse_unused(task, (name for name in extras if DATASET_OPTION_TASKS[name] != task))
    return open_dataset(
        DatasetRequest(options.data, task, options.split, options.images, options=extras, **request)
    )


def make_plan(task_name: str, dataset: Dataset, model: Side, options: Options) -> Plan:
    indices, skipped = select_images(dataset, options)
    classes = None
    if dataset.labels and dataset.names:
        data = Side(str(dataset.source), dataset.names)
        classes = map_classes(model, data, dataset.labels.labeled_classes(), options)
    elif options.classes or options.class_map or options.single_cls:
        raise OptionError(f"{dataset.source} has no classes for classes, class_map or single_cls.")
    scoring = Scoring(
        task=task_name,
        names=classes.names if classes else tuple(model.names),
        conf=options.conf,
        iou=options.iou,
        max_det=options.max_det,
        classes=classes.chosen if classes else None,
        single_cls=options.single_cls,
        options=options.given(TASK_OPTIONS),
        traits=dict(dataset.traits),
    )
    return Plan(options, dataset, indices, skipped, classes, _make_task(scoring, options))


def bad_files_error(source: object, problems: Sequence[object]) -> DatasetError:
    lines = [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > len(lines):
        lines.append(f"  and {len(problems) - len(lines)} more")
    return DatasetError(
        "\n".join([f"{source} has files that cannot be used:", *lines])
        + "\nMend them (`deployval inspect` lists all), or pass skip_bad to leave their images out."
    )


def select_images(dataset: Dataset, options: Options) -> tuple[list[int], tuple[Skipped, ...]]:
    chosen = np.arange(len(dataset))
    if options.limit is not None:
        # RandomState's stream is frozen, so every NumPy picks the same images.
        chosen = np.sort(np.random.RandomState(options.seed).permutation(chosen)[: options.limit])
    used = {None, *chosen.tolist()}
    problems = [problem for problem in dataset.problems if problem.index in used]
    if problems and not options.skip_bad:
        raise bad_files_error(dataset.source, problems)
    bad = {problem.index for problem in problems}
    skipped = tuple(Skipped(problem.index, str(problem)) for problem in problems)
    return [index for index in chosen.tolist() if index not in bad], skipped


def require_key_style(kind: type[Task], options: Options) -> None:
    if options.key_style == "coco" and "eval_max_det" not in kind.options:
        raise OptionError("key_style=coco has names only for the tasks detect and segment.")


def _refuse_unused(task: str, names: Iterable[str]) -> None:
    for name in names:
        raise OptionError(f"The task {task} does not use {name}. Leave it out.")


def _make_task(scoring: Scoring, options: Options) -> Task:
    kind = task_class(scoring.task)
    _refuse_unused(scoring.task, scoring.options.keys() - set(kind.options))
    require_key_style(kind, options)
    task = kind(scoring, choose_backend(options.eval_backend, options.faster_coco_eval))
    if options.augment:
        task.require("merge_mirrored", "augment")
    if options.save_json:
        task.require("write_results", "save_json")
    task.prepare()
    return task
