"""A stored run's errors, from the very matches that its scores were made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array
from deployval.core.evidence import Evidence
from deployval.core.predictions import Instances, RowsT
from deployval.report.analytics.curves import Ranking
from deployval.report.analytics.marks import (
    GREEN,
    OTHER_CLASS,
    RED,
    Mark,
    match_marks,
    top_class_mark,
)
from deployval.report.analytics.matches import Matches, explain, pairs_of_hits
from deployval.runs.run import Run
from deployval.tasks.best_confidence import Cut, best_cut
from deployval.tasks.detect import Detect
from deployval.tasks.instance_agreement import CONFIDENT
from deployval.tasks.instance_columns import found_in, truth_in
from deployval.tasks.instances import InstanceTask
from deployval.tasks.task import Scores, Task

# By what a task scores: the view's name, and what its overlap is called.
_SHAPES = {
    "boxes": ("box", "IoU"),
    "masks": ("mask", "mask IoU"),
    "keypoints": ("keypoints", "OKS"),
    "rotated": ("obb", "rotated IoU"),
}


@dataclass(frozen=True)
class View(ABC):
    """One way of telling a run's right answers from its wrong ones."""

    task: Task
    evidence: Evidence
    scores: Scores
    no_class: ClassVar[str]  # what the class -1 stands for

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def cut_rule(self) -> str:
        """In words, which predictions count and when they are right."""

    @property
    @abstractmethod
    def image_counts(self) -> Array:
        """Images x (true positives, false positives, false negatives)."""

    @abstractmethod
    def confusions(self) -> Array:
        """A predicted and a true class for each object."""

    @abstractmethod
    def marks(self, place: int, names: Sequence[str], **style: bool) -> list[Mark]:
        """`style` is that of `match_marks`."""

    @property
    def image_errors(self) -> Array:
        return self.image_counts[:, 1:].sum(axis=1)

    def worst_places(self) -> Array:
        errors = self.image_errors
        return np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]


@dataclass(frozen=True)
class ClassView(View):
    """A classifier's best class against the label."""

    no_class = OTHER_CLASS

    @property
    def name(self) -> str:
        return "classify"

    @property
    def cut_rule(self) -> str:
        return "top-1"

    @property
    def image_counts(self) -> Array:
        wrong = self.image_errors
        return np.column_stack([1 - wrong, wrong, wrong])

    @property
    def image_errors(self) -> Array:
        return np.not_equal(*self.confusions().T).astype(int)

    def confusions(self) -> Array:
        return np.column_stack([self.evidence["top_classes"][:, 0], self.evidence["label"]])

    def worst_places(self) -> Array:
        """The surest mistakes come first."""
        wrong = np.flatnonzero(self.image_errors)
        return wrong[np.argsort(-self.evidence["top_scores"][wrong, 0], kind="stable")]

    def marks(self, place: int, names: Sequence[str], **style: bool) -> list[Mark]:
        row = self.evidence.row(place)
        truth = Mark(GREEN, names[row["label"][0]], is_truth=True)
        return [truth, top_class_mark(row, names, RED, style.get("scores", True))]


@dataclass(frozen=True)
class ObjectView(View):
    """Objects matched by their boxes, masks, keypoints or rotated boxes."""

    task: InstanceTask
    no_class = "background"

    @property
    def name(self) -> str:
        return _SHAPES[self.task.needs][0]

    @cached_property
    def _level(self) -> int:
        return int(np.abs(self.task.thresholds - 0.5).argmin())

    @property
    def threshold(self) -> float:
        """0.5, unless the run was scored at other thresholds only."""
        return float(self.task.thresholds[self._level])

    @property
    def confidence(self) -> float:
        return max(CONFIDENT, self.task.scoring.conf)

    @property
    def overlap_name(self) -> str:
        return _SHAPES[self.task.needs][1]

    @property
    def rule(self) -> str:
        return f"{self.overlap_name} {self.threshold:g}"

    @cached_property
    def ranking(self) -> Ranking:
        evidence = self.evidence
        counted = ~self._marked(evidence["ignored"])
        is_hit = self._marked(evidence["hits"][counted])
        truths = self.task.truth_counts(evidence)
        return Ranking(evidence["scores"][counted], evidence["classes"][counted], is_hit, truths)

    @cached_property
    def best_cut(self) -> Cut:
        ranking = self.ranking
        return best_cut(ranking.scores, ranking.is_hit, int(ranking.truths.sum()))

    @cached_property
    def matches(self) -> list[Matches]:
        return [self.matches_of(place) for place in range(len(self.evidence))]

    def matches_of(self, place: int) -> Matches:
        row, size = self.evidence.row(place), self.evidence.images[place].size
        kept = (row["scores"] >= self.confidence) & ~self._marked(row["ignored"])
        found, truth = found_in(row).take(kept), truth_in(row).take(~row["truth_ignored"])
        overlaps = np.zeros((len(found), len(truth)))
        if overlaps.size:
            overlaps = self.task.overlaps(_classless(found), _classless(truth), size)
        alike = overlaps * (found.classes[:, None] == truth.classes)
        right = pairs_of_hits(alike, self._marked(row["hits"][kept]), self.threshold)
        return explain(found, truth, overlaps, right, self.threshold)

    @property
    def cut_rule(self) -> str:
        return f"confidence {self.confidence:g}, {self.rule}"

    @cached_property
    def image_counts(self) -> Array:
        return np.array([matches.counts for matches in self.matches])

    def marks(self, place: int, names: Sequence[str], **style: bool) -> list[Mark]:
        size = self.evidence.images[place].size
        return match_marks(self.matches[place], names, size, **style)

    def ap_by_threshold(self) -> Array:
        table = self.task.weighted_ap(self.evidence)(np.ones(len(self.evidence)))
        return np.nanmean(table, axis=1)

    def errors_by_kind(self) -> Array:
        return np.sum([matches.errors_by_kind() for matches in self.matches], axis=0)

    def confusions(self) -> Array:
        return np.concatenate([matches.confusions() for matches in self.matches])

    def _marked(self, bits: Array) -> Array:
        return bits >> self._level & 1 == 1


def main_view(run: Run) -> View | None:
    """The view behind the main key; None unless the run holds labeled objects or classes."""
    scores = Scores(run.record.metrics, run.record.per_class)
    if isinstance(run.task, InstanceTask) and "hits" in run.evidence:
        return ObjectView(run.task, run.evidence, scores)
    if "top_classes" in run.evidence and "label" in run.evidence:
        return ClassView(run.task, run.evidence, scores)
    return None


def all_views(run: Run) -> list[View]:
    """The main view comes last, after that of the boxes around masks or keypoints."""
    main = main_view(run)
    if main is None:
        return []
    return [_box_view(main), main] if main.name in ("mask", "keypoints") else [main]


def _box_view(main: View) -> View:
    task, rows = Detect(main.task.scoring), []
    for place, image in enumerate(main.evidence.images):
        row = main.evidence.row(place)
        found = Instances(row["boxes"], row["scores"], row["classes"])
        truth = replace(truth_in(row), masks=None, keypoints=None)
        rows.append((image, task.measure(found, truth, image.size)))
    evidence = Evidence.from_rows(rows)
    return ObjectView(task, evidence, task.reduce(evidence))


def _classless(objects: RowsT) -> RowsT:
    # A task may skip the overlaps between classes, which are the confusions.
    return replace(objects, classes=np.zeros_like(objects.classes))  # type: ignore
