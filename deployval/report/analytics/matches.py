"""What became of each prediction and each label of one image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deployval.core.arrays import Array
from deployval.core.predictions import Instances
from deployval.core.truths import InstanceTruth
from deployval.tasks.instance_agreement import greedy_pairs

Pairs = tuple[Array, Array]  # predictions' rows, and their truths' rows

ERROR_KINDS = ("class", "location", "duplicate", "background", "missed")
_CLASS, _LOCATION, _DUPLICATE, _BACKGROUND, _MISSED, _RIGHT = range(6)
_ROUNDING = 1e-9
_NEAR = 0.1  # an overlap below this is with the background, as in TIDE


@dataclass(frozen=True)
class Matches:
    """Crowd regions, and the predictions that fell on them, are already left out."""

    found: Instances
    truth: InstanceTruth
    partners: Array  # for each prediction, the row of its truth, of any class, or -1
    kinds: Array  # for each prediction, a place in ERROR_KINDS, or past them if it is right
    missed: int  # truths that no wrong class or poor location accounts for

    @property
    def is_right(self) -> Array:
        return self.kinds == _RIGHT

    @property
    def is_found(self) -> Array:
        return np.isin(np.arange(len(self.truth)), self.partners[self.is_right])

    @property
    def counts(self) -> tuple[int, int, int]:
        """True positives, false positives and false negatives."""
        right = int(self.is_right.sum())
        return right, len(self.found) - right, len(self.truth) - right

    @property
    def errors(self) -> int:
        return sum(self.counts[1:])

    def errors_by_kind(self) -> Array:
        return np.append(np.bincount(self.kinds, minlength=_MISSED)[:_MISSED], self.missed)

    def confusions(self) -> Array:
        """A predicted and a true class for each object; -1 is the background."""
        true = np.append(self.truth.classes, -1)[self.partners]
        unpaired = np.delete(self.truth.classes, self.partners[self.partners >= 0])
        predicted = np.append(self.found.classes, np.full(len(unpaired), -1))
        return np.column_stack([predicted, np.append(true, unpaired)])


def pairs_of_hits(overlaps: Array, is_hit: Array, least: float) -> Pairs:
    """The truth that the scorer gave each hit: best score first, and of equal truths the last.

    `overlaps` is predictions (best first) x counted truths, and zero between classes.
    """
    turn = np.arange(len(overlaps), 0, -1)[:, None]
    priority = np.where(is_hit[:, None] & (overlaps >= least - _ROUNDING), 2 * turn + overlaps, 0)
    rows, mirrored = greedy_pairs(priority[:, ::-1], 1)
    return rows, overlaps.shape[1] - 1 - mirrored


def explain(
    found: Instances, truth: InstanceTruth, overlaps: Array, right: Pairs, least: float
) -> Matches:
    """Given the right pairs, pair what is left across classes, and name each error."""
    same_class = found.classes[:, None] == truth.classes
    alike, unlike = overlaps * same_class, overlaps * ~same_class
    free = unlike.copy()
    free[right[0]], free[:, right[1]] = 0, 0
    confused = greedy_pairs(free, least)
    partners = np.full(len(found), -1)
    for rows, truths in (right, confused):
        partners[rows] = truths

    best_alike = alike.max(axis=1, initial=0)
    conditions = [partners >= 0, best_alike >= least, unlike.max(axis=1, initial=0) >= least]
    kinds = np.select(
        [*conditions, best_alike >= _NEAR], [_CLASS, _DUPLICATE, _CLASS, _LOCATION], _BACKGROUND
    )
    kinds[right[0]] = _RIGHT
    nearly_found = [int(row.argmax()) for row in alike[kinds == _LOCATION]]
    accounted = {*partners[partners >= 0].tolist(), *nearly_found}
    return Matches(found, truth, partners, kinds, len(truth) - len(accounted))
