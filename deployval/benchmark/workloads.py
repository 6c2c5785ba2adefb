"""What one timed call does: the engine alone, or the whole way from images to predictions."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from deployval.benchmark.case import Case
from deployval.benchmark.loop import Now
from deployval.benchmark.made_up import made_up_feed
from deployval.core.arrays import Array, Image
from deployval.core.errors import OptionError, OutputError, RecipeError
from deployval.pipeline.classes import Side
from deployval.pipeline.clock import Clock
from deployval.pipeline.first_stage import first_stage
from deployval.pipeline.loading import LoadedModel, load_model
from deployval.pipeline.plan import Plan, make_plan, open_data
from deployval.pipeline.samples import plan_sample, sample_images
from deployval.recipes.feed import Feeder
from deployval_engines.errors import EngineError
from deployval_engines.protocol import Arrays, Engine

MOST_IMAGES = 32
_PHOTO = (480, 640)  # for a model whose input follows the image
_MOST_IMAGE_BYTES = 128e6  # they count toward the peak memory


class Waited:
    """An engine whose calls end only once the outputs are in host memory. It times its first."""

    def __init__(self, engine: Engine, now: Now) -> None:
        self.info = engine.info
        self.first_ms: float | None = None
        self.last_feed: Arrays = {}
        self._engine, self._now = engine, now

    def infer(self, feed: Arrays) -> dict[str, Array]:
        start = self._now() if self.first_ms is None else None
        outputs = {name: np.asarray(output) for name, output in self._engine.infer(feed).items()}
        if start is not None:
            self.first_ms = 1000 * (self._now() - start)
        self.last_feed = feed
        return outputs

    def close(self) -> None:
        """Whoever opened the engine closes it."""

    @contextmanager
    def checked_for_late_writes(self) -> Iterator[None]:
        """Outputs that change during the block were not finished when they were returned."""
        outputs = self.infer(self.last_feed)
        returned = _digest(outputs)
        yield
        if _digest(outputs) != returned:
            raise EngineError(
                f"The engine {self.info.name} is asynchronous: its outputs changed after the call "
                "returned, so no time would be true. Its infer must wait until the device is done."
            )


def _digest(outputs: Arrays) -> list[bytes]:
    return [hashlib.sha256(output.tobytes()).digest() for output in outputs.values()]


@dataclass(frozen=True)
class Workload:
    timed: Literal["engine", "pipeline"]
    batch: int
    call: Callable[[int], Clock | None]  # by the call's number; a pipeline gives its stages
    period: int = 1  # calls after which the inputs repeat
    varies: bool = False  # whether the inputs differ in shape
    main_key: str | None = None  # None without labels
    notes: tuple[str, ...] = ()


@contextmanager
def open_workload(engine: Waited, case: Case) -> Iterator[Workload]:
    with ExitStack() as stack:
        if case.options.data is None:
            workload = _engine_alone(engine, case)
        else:
            workload = _pipeline(stack.enter_context(load_model(engine, case.serial_options)), case)
        if case.exact_batch and case.options.batch not in (None, workload.batch):
            raise OptionError(
                f"{case.name} runs only at batch {workload.batch} here, not {case.options.batch}. "
                "Export it with a free batch axis and one image size, or for that batch."
            )
        yield workload


def _engine_alone(engine: Waited, case: Case) -> Workload:
    feed, batch = (None if case.shapes else _noise_by_recipe(engine, case)) or _noise(engine, case)

    def call(number: int) -> None:
        engine.infer(feed)

    notes = ("The recognizer was not timed: that needs data.",) if case.options.recognizer else ()
    return Workload("engine", batch, call, notes=notes)


def _noise_by_recipe(engine: Waited, case: Case) -> tuple[Arrays, int] | None:
    """A recipe knows the size, the range of the pixels and the other inputs."""
    try:
        model = first_stage(engine, case.serial_options)
        size = model.recipe.resize.size or case.options.imgsz or _PHOTO
        noise = np.random.RandomState(0).randint(0, 256, (*size, 3), np.uint8)
        return Feeder(model.recipe, engine.info.inputs)([noise], model.batch)[0], model.batch
    except RecipeError:
        if case.options.recipe is not None:
            raise
        return None


def _noise(engine: Waited, case: Case) -> tuple[Arrays, int]:
    batch, size = case.options.batch or 1, case.options.imgsz
    feed = made_up_feed(engine.info.inputs, batch, size, case.shapes)
    # Three axes may be one image's channels, height and width.
    first = next((array.shape for array in feed.values() if array.ndim), (1,))
    return feed, 1 if len(first) == 3 and first[0] == 3 != batch else first[0]


def _pipeline(model: LoadedModel, case: Case) -> Workload:
    dataset = open_data(model.recipe.task, case.options, allow_unlabeled=True)
    if case.run_folder and dataset.labels:  # a validation that cannot run fails before a soak
        classes = Side(case.name, model.recipe.names or (), model.class_count)
        make_plan(model.recipe.task, dataset, classes, case.options)
    most = min(case.options.limit or MOST_IMAGES, MOST_IMAGES)
    plan = plan_sample(model, dataset, case.options, most)
    images, batch, predictor = _held_images(plan), model.batch, plan.predictor(model)
    batches = [
        [images[place % len(images)] for place in range(start, start + batch)]
        for start in range(0, len(images), batch)
    ]

    def call(number: int) -> Clock:
        clock = Clock()
        try:
            predictor(batches[number % len(batches)], clock)
        except OutputError as error:
            raise OutputError(f"{case.name}: {error}. `deployval diagnose` says why.") from None
        return clock

    return Workload(
        "pipeline",
        batch,
        call,
        period=len(batches),
        varies=model.recipe.resize.varies,
        main_key=plan.task.main_key if dataset.labels else None,
        notes=model.match.assumptions,
    )


def _held_images(plan: Plan) -> list[Image]:
    images: list[Image] = []
    for image in sample_images(plan):
        images.append(image)
        if sum(held.nbytes for held in images) >= _MOST_IMAGE_BYTES:
            break
    return images
