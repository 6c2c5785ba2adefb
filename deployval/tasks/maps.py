"""The base of the tasks that keep a few sums for each image, and never its map."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import DatasetError, RecipeError
from deployval.core.evidence import Evidence, Row
from deployval.core.maps import DenseMap, LabelMap
from deployval.tasks.task import UNDEFINED, Agreement, ClassScore, KeyInfo, Scores, Task

SKETCH_SIDE = 24  # a prediction is remembered at this many rows and columns of pixels
_BLOCK = 1 << 16


class MapTask(Task):
    """Its keys are a function of per-image sums that are added up over the dataset.

    For a mean over images, make one of the sums a 1 and divide by its total.
    """

    has_gallery = True
    keys: ClassVar[Mapping[str, KeyInfo]] = {}  # those that are not shares, higher being better
    agreement_meaning: ClassVar[str]  # completes "97% ..."

    def sums(self, prediction: Any, truth: Any) -> Array:
        """The same number of values for every image, in any shape."""
        raise NotImplementedError

    @abstractmethod
    def metrics(self, totals: Array) -> dict[str, float]:
        """The keys, from sums of any images. `fitness` is the main key unless it is given."""

    @abstractmethod
    def alike(self, reference: Array, candidate: Array) -> Array:
        """From two models' sketches, images x pixels [x channels]: whether each pixel agrees."""

    def sketch(self, prediction: Any) -> Array:
        """The same number of values for every image, to set beside another model's."""
        return sampled(prediction.values)

    def class_scores(self, totals: Array) -> tuple[ClassScore, ...]:
        return ()

    def measure(self, prediction: Any, truth: Any, size: Size) -> Row:
        row = {"sketch": self.sketch(prediction)[None]}
        return row if truth is None else {**row, **self.statistics(prediction, truth)}

    def statistics(self, prediction: Any, truth: Any) -> Row:
        """Override in place of `sums` to keep further columns beside them."""
        return {"sums": np.asarray(self.sums(prediction, truth), np.float64)[None]}

    def reduce(self, evidence: Evidence) -> Scores:
        totals = evidence["sums"].sum(axis=0)
        metrics = {key: float(value) for key, value in self.metrics(totals).items()}
        if metrics[self.main_key] == UNDEFINED:
            raise DatasetError(
                f"The labels of these {len(evidence)} images leave nothing to score: all their "
                "pixels are ignored or invalid. Check the target files and their masks."
            )
        metrics.setdefault("fitness", metrics[self.main_key])
        return Scores(metrics, self.class_scores(totals))

    def resampler(self, evidence: Evidence) -> Callable[[Array], float]:
        sums = evidence["sums"]
        table, shape = sums.reshape(len(sums), -1), sums.shape[1:]
        return lambda times: float(self.metrics((times @ table).reshape(shape))[self.main_key])

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        alike = self.alike(reference["sketch"], candidate["sketch"])
        total = np.full(len(alike), alike.shape[1])
        return Agreement(alike.sum(axis=1), total, self.agreement_meaning)

    def key_info(self, key: str) -> KeyInfo:
        if key in self.keys or key != "fitness":
            return self.keys.get(key, KeyInfo())
        main = self.key_info(self.main_key)
        return KeyInfo(main.better, main.scale, main.resolution, alias_of=self.main_key)

    def badness(self, row: Row) -> float:
        value = self.metrics(row["sums"][0])[self.main_key]
        if value == UNDEFINED:
            return -np.inf
        return value if self.key_info(self.main_key).better == "lower" else -value

    def values_of(self, prediction: Any, channels: int) -> Array:
        """A dense prediction's values, once it is sure that the recipe's head suits the task."""
        if not isinstance(prediction, DenseMap) or prediction.values[0, 0].size != channels:
            raise RecipeError(
                f"The task {self.scoring.task} needs a head of the kind dense_map with "
                f"`channels: {channels}`. Correct the recipe."
            )
        return prediction.values


class LabelTask(MapTask):
    """A task whose prediction is a LabelMap. Two pixels agree if their sketches are equal."""

    def sketch(self, prediction: LabelMap) -> Array:
        if not isinstance(prediction, LabelMap):
            raise RecipeError(
                f"The task {self.scoring.task} needs a head of the kind label_map, segment_ids "
                "or mask_queries. Correct the recipe."
            )
        return prediction.classes[sampled(prediction.regions)]

    def alike(self, reference: Array, candidate: Array) -> Array:
        return reference == candidate


def blocks(count: int) -> Iterator[slice]:
    """Stretches of pixels so short that arithmetic on them stays in the processor's cache."""
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def sampled(values: Array) -> Array:
    """The values at the centers of an even grid over the image: pixels [x channels]."""
    rows, columns = (
        (np.arange(SKETCH_SIDE) * 2 + 1) * side // (2 * SKETCH_SIDE) for side in values.shape[:2]
    )
    return values[np.ix_(rows, columns)].reshape(-1, *values.shape[2:])


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else UNDEFINED
