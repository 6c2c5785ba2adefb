"""Run one model under many recipes, and never infer twice what can be remembered."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

import msgspec
import numpy as np

from deployval.core.limits import Limits
from deployval.core.predictions import ClassScores, Instances
from deployval.diagnosis.sample import Sample
from deployval.pipeline.clock import Clock
from deployval.pipeline.loading import LoadedModel, worker_count
from deployval.pipeline.predictor import RecipePredictor
from deployval.pipeline.workers import in_any_order
from deployval.recipes.feed import Feeder, fixed_batch
from deployval.recipes.head import Outputs
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
from deployval_engines.protocol import Arrays

STORED_BYTES = 320 << 20

Raw = tuple[Outputs, Placement]
ResultT = TypeVar("ResultT")


def feed_key(recipe: Recipe) -> bytes:
    """Equal for recipes that give the model the same tensors."""
    return msgspec.json.encode((recipe.resize, recipe.pixels))


class Trials:
    """Values that are not finite are noted in `non_finite`, and then read as zero."""

    def __init__(
        self, model: LoadedModel, sample: Sample, limits: Limits, on_inference: Callable[[], None]
    ) -> None:
        self.model, self.limits = model, limits
        self.copies = 1  # how often an image is repeated, for a graph that refuses a batch of one
        # Only this feed's outputs are worth their room.
        self.stored_feed: bytes | None = feed_key(model.recipe)
        self.non_finite: dict[tuple[bytes, int], str] = {}  # the output, by feed and image
        self._sample, self._on_inference = sample, on_inference
        self._stored: OrderedDict[tuple[bytes, int], Raw] = OrderedDict()
        self._predictions: dict[tuple[bytes, bytes, int], Any] = {}
        self._lock = threading.Lock()

    def each(self, work: Callable[[int], ResultT], indices: Sequence[int]) -> list[ResultT]:
        def quietly(index: int) -> tuple[int, ResultT]:
            with np.errstate(all="ignore"):  # a wrong recipe computes nonsense
                return index, work(index)

        with closing(in_any_order(quietly, indices, worker_count(self.model.options))) as results:
            by_index = dict(results)
        return [by_index[index] for index in indices]

    def together(self, recipe: Recipe, indices: Sequence[int]) -> list[Raw]:
        """One call of the engine."""
        images = [self._sample.load(index).image for index in indices]
        raw = RecipePredictor(self.model.engine, recipe, self.limits).raw(images, Clock())
        self._on_inference()
        return [
            (self._finite(outputs, (feed_key(recipe), index)), placement)
            for index, (outputs, placement) in zip(indices, raw, strict=True)
        ]

    def raw(self, recipe: Recipe, index: int) -> Raw:
        key = (feed_key(recipe), index)
        with self._lock:
            if key in self._stored:
                self._stored.move_to_end(key)
                return self._stored[key]
        raw = self.together(recipe, [index] * self.copies)[0]
        if key[0] == self.stored_feed:
            size = sum(output.nbytes for output in raw[0].values())
            slots = fixed_batch(self.model.engine.info.inputs) or self.copies
            with self._lock:
                self._stored[key] = raw
                while len(self._stored) * size * slots > STORED_BYTES:
                    self._stored.popitem(last=False)
        return raw

    def outputs(self, recipe: Recipe, indices: Sequence[int]) -> list[Outputs]:
        return self.each(lambda index: self.raw(recipe, index)[0], indices)

    def prediction(self, recipe: Recipe, index: int) -> Any:
        """In the model's own classes."""
        key = (feed_key(recipe), msgspec.json.encode(recipe.head), index)
        if key in self._predictions:
            return self._predictions[key]
        prediction = recipe.head.decode(*self.raw(recipe, index), self.limits)
        if isinstance(prediction, (Instances, ClassScores)):  # maps are too large to keep
            self._predictions[key] = prediction
        return prediction

    def feed(self, recipe: Recipe, index: int) -> Arrays:
        inputs = self.model.engine.info.inputs
        slots = fixed_batch(inputs) or self.copies
        return Feeder(recipe, inputs)([self._sample.load(index).image], slots)[0]

    def _finite(self, outputs: Outputs, key: tuple[bytes, int]) -> Outputs:
        cleaned = dict(outputs)
        for name, output in outputs.items():
            if output.dtype.kind == "f" and not np.isfinite(output).all():
                self.non_finite.setdefault(key, name)
                cleaned[name] = np.nan_to_num(output, posinf=0, neginf=0)
        return cleaned
