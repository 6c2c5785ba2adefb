"""Images in, predictions out: all that the runner knows of a model."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.errors import OutputError
from deployval.core.limits import Limits
from deployval.pipeline.clock import Clock
from deployval.recipes.feed import Feeder, Prepared, fixed_batch
from deployval.recipes.head import Outputs
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
from deployval.tasks.task import Task
from deployval_engines.protocol import Engine

OutputsHook = Callable[[Outputs], None]


class Predictor(Protocol):
    def __call__(
        self, images: Sequence[Image], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[Any]:
        """A prediction for each image, in the model's own classes. Called from many threads."""


class NonFiniteError(OutputError):
    """Says which image of the batch it was, for the caller, who knows its name."""

    def __init__(self, message: str, slot: int = 0) -> None:
        super().__init__(message)
        self.slot = slot


class RecipePredictor:
    def __init__(self, engine: Engine, recipe: Recipe, limits: Limits) -> None:
        self._engine, self._recipe, self._limits = engine, recipe, limits
        self._feeder = Feeder(recipe, engine.info.inputs)
        self._slots = fixed_batch(engine.info.inputs)
        self._streams = threading.Semaphore(engine.info.streams)

    def __call__(
        self, images: Sequence[Image], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[Any]:
        raw = self.raw(images, clock, on_outputs)
        with clock.stage("postprocess"):
            return [self.decode(*pair, slot=slot) for slot, pair in enumerate(raw)]

    def raw(
        self, images: Sequence[Image], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[tuple[Outputs, Placement]]:
        """Each image's unchecked outputs. A fixed batch is padded here, and only here."""
        slots = self._slots or len(images)
        with clock.stage("preprocess"):
            feed, placements = self._feeder(images, slots)
        with self._streams, clock.stage("inference"):
            outputs = self._engine.infer(feed)
        if on_outputs:
            real = slice(len(images) if slots > len(images) else None)
            on_outputs({name: output[real] for name, output in outputs.items()})
        with clock.stage("postprocess"):
            widened = {name: _widened(output) for name, output in outputs.items()}
            return list(zip(self._recipe.head.split(widened, slots), placements, strict=False))

    def decode(self, outputs: Outputs, placement: Placement, slot: int = 0) -> Any:
        for name, output in outputs.items():
            if output.dtype.kind == "f" and not _is_finite(output):
                count = int((~np.isfinite(output)).sum())
                raise NonFiniteError(f"output {name!r} has {count} NaN or infinite values", slot)
        return self._recipe.head.decode(outputs, placement, self._limits)


def _is_finite(output: Array) -> bool:
    """A finite sum settles it in one pass, with nothing written."""
    return math.isfinite(np.einsum("i->", output.ravel("K"))) or bool(np.isfinite(output).all())


def _widened(output: Array) -> Array:
    """Decoding in half precision would add error of its own."""
    return output.astype(np.float32) if output.dtype == np.float16 else output


@dataclass(frozen=True)
class FlipPredictor:
    """Predicts on each image and on its mirror image; the task merges the two."""

    inner: Predictor
    task: Task
    limits: Limits

    def __call__(
        self, images: Sequence[Image], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[Any]:
        plain = self.inner(images, clock, on_outputs)
        with clock.stage("preprocess"):
            flipped = [_mirrored(image) for image in images]
        triples = zip(plain, self.inner(flipped, clock), images, strict=True)
        with clock.stage("postprocess"):
            return [
                self.task.merge_mirrored(ours, mirrored, image.shape[:2], self.limits)
                for ours, mirrored, image in triples
            ]


def _mirrored(image: Any) -> Any:
    return image.mirrored() if isinstance(image, Prepared) else np.ascontiguousarray(image[:, ::-1])
