"""Take images through a predictor and a task, and hand the evidence over in chunks."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from deployval.core.errors import DatasetError, OutputError
from deployval.core.evidence import Evidence, Row
from deployval.core.opencv import single_threaded
from deployval.core.truths import Example, ImageRef
from deployval.pipeline.clock import Clock
from deployval.pipeline.plan import Plan, bad_files_error
from deployval.pipeline.predictor import NonFiniteError, Predictor
from deployval.pipeline.workers import in_any_order
from deployval.runs.chunks import Chunk
from deployval.runs.losses import loss_columns
from deployval.runs.record import Skipped
from deployval.runs.timing import Setup, Timing

CHUNK_SECONDS = 2.0  # the most work that a killed run loses
_SEARCH_SECONDS = 3.0  # after one bad image, how long to look for more to report with it

Job = tuple[int, Callable[[], Example]]  # an image's index, and how to load it


@dataclass
class Measured:
    """The outcome of one batch."""

    rows: list[tuple[ImageRef, Row]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    clock: Clock = field(default_factory=Clock)
    size: int = 0


def dataset_batches(plan: Plan, indices: Sequence[int], batch: int) -> Iterable[list[Job]]:
    cache = "ram" if plan.options.cache is True else plan.options.cache or None
    for start in range(0, len(indices), batch):
        yield [(i, partial(plan.dataset.load, i, cache)) for i in indices[start : start + batch]]


def measure_batch(plan: Plan, predictor: Predictor, jobs: Sequence[Job]) -> Measured:
    measured = Measured(size=len(jobs))
    examples, truths = [], []
    with measured.clock.stage("preprocess"):
        for index, load in jobs:
            try:
                example = load()
            except DatasetError as error:
                measured.skipped.append(Skipped(index, str(error)))
                continue
            truth = plan.scored_truth(example.truth)
            if truth is not None or example.truth is None:
                examples.append(example)
                truths.append(truth)
    if not examples:
        return measured
    losses: dict[str, Any] = {}

    def add_losses(outputs: Any) -> None:
        targets = [_loss_target(plan, *pair) for pair in zip(examples, truths, strict=True)]
        losses.update(loss_columns(plan.options.loss_fn(outputs, targets)))

    try:
        images = [example.image for example in examples]
        predictions = predictor(
            images, measured.clock, add_losses if plan.options.val_loss else None
        )
    except NonFiniteError as error:
        name = examples[error.slot].ref.name
        raise OutputError(
            f"On {name}, the model's {error}. `deployval diagnose` with "
            f"`--include {shlex.quote(name)}` finds the node where they start."
        ) from None
    with measured.clock.stage("postprocess"):
        for example, prediction, truth in zip(examples, predictions, truths, strict=True):
            row = plan.task.measure(plan.scored(prediction), truth, example.ref.size)
            measured.rows.append((example.ref, row if measured.rows else {**row, **losses}))
    return measured


def _loss_target(plan: Plan, example: Example, truth: Any) -> Any:
    """A loader's own target; else the truth's fields, and where the image lies on the input."""
    if example.target is not None or plan.resize is None:
        return example.target
    return {**vars(truth), "placement": plan.resize.place(example.ref.size)}


def run_batches(
    plan: Plan,
    predictor: Predictor,
    setup: Setup,
    batches: Iterable[Sequence[Job]],
    keep: Callable[[Chunk], None],
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Everything that was finished reaches `keep`, even after an error or Ctrl-C."""
    pending: list[Measured] = []
    started = perf_counter()

    def flush() -> None:
        nonlocal started
        finished, now = pending.copy(), perf_counter()
        pending.clear()
        if any(measured.rows or measured.skipped for measured in finished):
            keep(_chunk(finished, setup, now - started))
        started = now

    _reuse_freed_memory()
    results = in_any_order(partial(measure_batch, plan, predictor), batches, setup.workers)
    with single_threaded(), closing(results):
        try:
            for measured in results:
                if measured.skipped and not plan.options.skip_bad:
                    raise _with_further_problems(plan, measured.skipped)
                pending.append(measured)
                advance(measured.size)
                if perf_counter() - started >= CHUNK_SECONDS:
                    flush()
        finally:
            flush()


def _reuse_freed_memory() -> None:
    """glibc keeps up to twice the largest block yet freed, and gives the rest back to the system.

    Without a large one, each image's arrays are paged in anew. This block is never touched.
    """
    np.empty(16 * 1024**2, np.uint8)


def _chunk(batches: Sequence[Measured], setup: Setup, wall_s: float) -> Chunk:
    evidence = Evidence.from_rows(row for batch in batches for row in batch.rows)
    timing = Timing(
        setup=setup,
        images=len(evidence),
        wall_s=wall_s,
        preprocess_s=sum(batch.clock.seconds["preprocess"] for batch in batches),
        inference_s=sum(batch.clock.seconds["inference"] for batch in batches),
        postprocess_s=sum(batch.clock.seconds["postprocess"] for batch in batches),
        calls=sum(batch.clock.calls for batch in batches),
    )
    return Chunk(evidence, (timing,), tuple(bad for batch in batches for bad in batch.skipped))


def _with_further_problems(plan: Plan, first: Sequence[Skipped]) -> DatasetError:
    if plan.dataset.format == "loader":
        return DatasetError(f"Image {first[0].index} of the loader: {first[0].problem}")
    problems = {entry.index: entry.problem for entry in first}
    deadline = perf_counter() + _SEARCH_SECONDS
    start = min(index or 0 for index in problems) - 32  # batches finish out of order
    for index in (index for index in plan.indices if index >= start):
        if perf_counter() > deadline:
            break
        try:
            plan.dataset.load(index)
        except DatasetError as error:
            problems[index] = str(error)
    return bad_files_error(plan.dataset.source, list(problems.values()))
