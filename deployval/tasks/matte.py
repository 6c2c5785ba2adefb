"""Alpha mattes: the mean absolute error, and the structure measure of Fan et al. (2017)."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.maps import DenseMap
from deployval.core.opencv import cv2
from deployval.tasks import panels
from deployval.tasks.maps import MapTask, ratio
from deployval.tasks.task import KeyInfo

_EPSILON = float(np.finfo(np.float64).eps)


class Matte(MapTask):
    main_key = "metrics/Smeasure"
    # A quarter of one step of an 8-bit matte.
    keys: ClassVar = {"metrics/MAE": KeyInfo("lower", "error", resolution=0.001)}
    agreement_meaning = "of sampled pixels have the same alpha, within 0.05"

    def sums(self, prediction: DenseMap, truth: DenseMap) -> Array:
        alpha = self.values_of(prediction, 1).clip(0, 1)
        error = cv2.norm(alpha, truth.values, cv2.NORM_L1) / alpha.size
        return np.array([error, structure_measure(alpha, truth.values), 1])

    def metrics(self, totals: Array) -> dict[str, float]:
        error, structure, images = totals
        return {"metrics/MAE": ratio(error, images), "metrics/Smeasure": ratio(structure, images)}

    def sketch(self, prediction: DenseMap) -> Array:
        self.values_of(prediction, 1)
        return super().sketch(prediction).clip(0, 1)

    def alike(self, reference: Array, candidate: Array) -> Array:
        return np.abs(reference - candidate) <= 0.05

    def panels(self, image: Image, prediction: DenseMap, truth: DenseMap) -> dict[str, Image]:
        wanted, made = (panels.thinned(each.values).clip(0, 1) for each in (truth, prediction))
        return {
            "truth": panels.picture(wanted),
            "prediction": panels.picture(made),
            "error": panels.heat(np.abs(made - wanted), 0, 1),
        }


def structure_measure(alpha: Array, truth: Array) -> float:
    """Of two float32 maps from 0 to 1."""
    lowest, highest = truth.min(), truth.max()
    if highest == 0:
        return 1 - _spread(alpha)[0]
    if lowest == 1:
        return _spread(alpha)[0]
    return max((_object_score(alpha, truth) + _region_score(alpha, truth)) / 2, 0.0)


def _object_score(alpha: Array, truth: Array) -> float:
    front = truth > 0.5
    share = np.count_nonzero(front) / front.size
    inside, inside_spread = _spread(alpha, front)
    outside, outside_spread = _spread(alpha, ~front)
    sides = ((share, inside, inside_spread), (1 - share, 1 - outside, outside_spread))
    return sum(weight * 2 * mean / (mean**2 + 1 + spread) for weight, mean, spread in sides)


def _region_score(alpha: Array, truth: Array) -> float:
    """Four parts that meet after the truth's centroid, each weighted by its area."""
    masses = (cv2.reduce(truth, axis, cv2.REDUCE_SUM, dtype=cv2.CV_64F).ravel() for axis in (1, 0))
    y, x = (round((mass * np.arange(len(mass))).sum() / mass.sum()) + 1 for mass in masses)
    parts = (np.s_[:y, :x], np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:])
    pairs = [(alpha[part], truth[part]) for part in parts]
    return sum(a.size * _similarity(a, t) for a, t in pairs if a.size) / alpha.size


def _similarity(alpha: Array, truth: Array) -> float:
    # The definition jumps where a variance is zero, so that is not left to rounding.
    flat_alpha, flat_truth = (part.min() == part.max() for part in (alpha, truth))
    if flat_alpha or flat_truth:
        return float(flat_alpha and flat_truth)
    (mean, spread), (true_mean, true_spread) = _spread(alpha), _spread(truth)
    unbiased = alpha.size / (alpha.size - 1)
    variances = (spread**2 + true_spread**2) * unbiased
    covariance = (variances - _spread(alpha - truth)[1] ** 2 * unbiased) / 2
    return 4 * mean * true_mean * covariance / ((mean**2 + true_mean**2) * variances + _EPSILON)


def _spread(values: Array, where: Array | None = None) -> tuple[float, float]:
    """The mean and the standard deviation, summed in double precision; zeros for no pixels."""
    mean, deviation = cv2.meanStdDev(values, mask=None if where is None else where.view(np.uint8))
    return mean.item(), deviation.item()


TASK = Matte
