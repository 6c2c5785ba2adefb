"""Say how good a recipe is, and whether it is better than another beyond the noise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from msgspec import structs

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence, Row
from deployval.core.predictions import ClassScores
from deployval.diagnosis.sample import Sample
from deployval.diagnosis.subject import Subject
from deployval.parity.figures import AGREEMENT
from deployval.recipes.heads.on_boxes import OnBoxes
from deployval.recipes.recipe import Recipe
from deployval.tasks.detect import Detect
from deployval.tasks.instances import InstanceTask
from deployval.tasks.task import KeyInfo, Task

LEAST_GAIN = 0.02  # as a share of the better figure
NEAR_ZERO = 0.05
_RESAMPLES = 200
_RANK = "diagnosis/rank"

Resampler = Callable[[Array], float]  # of how often each image is counted


@dataclass(frozen=True)
class Score:
    """The task's key, and a steadier figure of the same matches, by which the search steers."""

    images: int
    main: Resampler
    steady: Resampler

    @cached_property
    def value(self) -> float:
        return max(self.main(np.ones(self.images, np.int64)), 0.0)

    @cached_property
    def steady_value(self) -> float:
        return max(self.steady(np.ones(self.images, np.int64)), 0.0)

    @cached_property
    def resampled(self) -> Array:
        """The steady figure on a bootstrap of the images, which is the same for every score."""
        shares = np.full(self.images, 1 / self.images)
        draws = np.random.RandomState(0).multinomial(self.images, shares, _RESAMPLES)
        return np.array([self.steady(times) for times in draws])

    @property
    def noise(self) -> float:
        return float(self.resampled.std())


@dataclass(frozen=True)
class Gain:
    """Two scores on the same images."""

    before: Score
    after: Score
    info: KeyInfo

    @property
    def of_key(self) -> float:
        return self._relative(self.before.value, self.after.value)

    @property
    def steady(self) -> float:
        return self._relative(self.before.steady_value, self.after.steady_value)

    @cached_property
    def certainty(self) -> float:
        """The steady figure's gain in standard errors, from a paired bootstrap of the images."""
        noise = (self.after.resampled - self.before.resampled).std()
        gain = self._sign * (self.after.steady_value - self.before.steady_value)
        # The bootstrap understates the noise of few images.
        return float(gain / max(noise, 1e-9)) * max(1 - 3 / self.before.images, 0)

    @property
    def _sign(self) -> int:
        return -1 if self.info.better == "lower" else 1

    def _relative(self, before: float, after: float) -> float:
        """Near zero, chance alone multiplies a figure, so the base has a floor."""
        floor = {"share": 0.25, "percent": 25}.get(self.info.scale, 1e-12)
        if abs(after - before) <= self.info.resolution:
            return 0.0
        return self._sign * (after - before) / max(before, after, floor)


class Judge(ABC):
    key: str
    info: KeyInfo

    def __init__(self, task: Task, sample: Sample, subject: Subject) -> None:
        self.task, self.sample, self.subject = task, sample, subject
        self._rows: dict[tuple[int, bytes, int], Row] = {}
        self._boxes_only = False

    @abstractmethod
    def score_of(self, evidence: Evidence) -> Score: ...

    def score(self, recipe: Recipe, indices: Sequence[int]) -> Score:
        return self.score_of(self.evidence(self.subject, recipe, indices))

    def gain(self, before: Recipe, after: Recipe, indices: Sequence[int]) -> Gain:
        return Gain(self.score(before, indices), self.score(after, indices), self.info)

    def of_boxes(self) -> Judge:
        """The same judge for the boxes alone, without the masks or keypoints that ride on them."""
        judge = copy(self)
        judge.task = Detect(structs.replace(self.task.scoring, task="detect", options={}))
        judge.key = self.key if self.key == AGREEMENT else judge.task.main_key + "(B)"
        judge._rows, judge._boxes_only = {}, True
        return judge

    def is_near_zero(self, recipe: Recipe, indices: Sequence[int] = ()) -> bool:
        value = self.score(recipe, indices or self.sample.search).value
        return (self.info.better, self.info.scale) == ("higher", "share") and value < NEAR_ZERO

    def evidence(self, subject: Subject, recipe: Recipe, indices: Sequence[int]) -> Evidence:
        if self._boxes_only and isinstance(recipe.head, OnBoxes):
            recipe = structs.replace(recipe, head=recipe.head.boxes)
        key = (id(subject), msgspec.json.encode(recipe))
        missing = [index for index in indices if (*key, index) not in self._rows]
        rows = subject.trials.each(lambda i: self.row(subject.scored(recipe, i), i), missing)
        self._rows.update({(*key, index): row for index, row in zip(missing, rows, strict=True)})
        return Evidence.from_rows((self.sample.refs[i], self._rows[(*key, i)]) for i in indices)

    def row(self, prediction: object, index: int) -> Row:
        return self.task.measure(
            prediction, self.sample.truths[index], self.sample.refs[index].size
        )


class LabelJudge(Judge):
    def __init__(self, task: Task, sample: Sample, subject: Subject) -> None:
        super().__init__(task, sample, subject)
        self.key, self.info = task.main_key, task.key_info(task.main_key)

    def row(self, prediction: object, index: int) -> Row:
        row = super().row(prediction, index)
        if not isinstance(prediction, ClassScores):
            return row
        right = prediction.scores[prediction.classes == self.sample.truths[index].label]
        rank = (prediction.scores >= right.max()).sum() if len(right) else np.inf
        return {**row, _RANK: np.array([rank], np.float64)}

    def score_of(self, evidence: Evidence) -> Score:
        if _RANK in evidence:  # the label's rank moves where top-1 only now and then flips
            steady = _ratio(evidence[_RANK] ** -0.5, np.ones(len(evidence)))
        elif isinstance(self.task, InstanceTask):  # in a sample, most classes have a few objects
            pooled = {name: evidence[name] * 0 for name in ("classes", "truth_classes")}
            columns = {**evidence.columns, **pooled}
            steady = self.task.resampler(Evidence(evidence.images, columns, evidence.counts))
        else:
            steady = self.task.resampler(evidence)
        return Score(len(evidence), lambda times: self.task.resampler(evidence)(times), steady)


class ReferenceJudge(Judge):
    key, info = AGREEMENT, KeyInfo()

    def __init__(self, task: Task, sample: Sample, subject: Subject, reference: Subject) -> None:
        super().__init__(task, sample, subject)
        self.reference = reference

    def score_of(self, evidence: Evidence) -> Score:
        indices = [image.index for image in evidence.images]
        expected = self.evidence(self.reference, self.reference.recipe, indices)
        agreement = self.task.agreement(expected, evidence)
        share = _ratio(agreement.agreed, agreement.total)
        return Score(len(evidence), share, share)


def _ratio(parts: Array, wholes: Array) -> Resampler:
    return lambda times: float(times @ parts / max(times @ wholes, 1e-12))
