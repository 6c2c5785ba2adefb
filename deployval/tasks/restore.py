"""Restoration and super-resolution: PSNR and SSIM against a clean picture."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.errors import RecipeError
from deployval.core.maps import DenseMap
from deployval.core.opencv import cv2
from deployval.tasks import panels
from deployval.tasks.maps import MapTask, ratio
from deployval.tasks.task import KeyInfo

MAX_PSNR = 100.0

_SIDE = 11
_WINDOW = cv2.getGaussianKernel(_SIDE, 1.5, cv2.CV_32F)
_C1, _C2 = 0.01**2, 0.03**2
_STRIP_PIXELS = 1 << 16  # so that SSIM's many passes stay in the processor's cache


class Restore(MapTask):
    main_key = "metrics/PSNR"
    keys: ClassVar = {"metrics/PSNR": KeyInfo(scale="decibel")}
    agreement_meaning = "of sampled pixels have the same color, within 2% of the range"

    def sums(self, prediction: DenseMap, truth: DenseMap) -> Array:
        values = self._as_large_as(truth, prediction)
        planes = [
            (values[..., channel].clip(0, 1), np.ascontiguousarray(truth.values[..., channel]))
            for channel in range(3)
        ]
        mse = sum(cv2.norm(*pair, cv2.NORM_L2SQR) for pair in planes) / values.size
        psnr = min(-10 * math.log10(mse), MAX_PSNR) if mse else MAX_PSNR
        if min(values.shape[:2]) < _SIDE:
            return np.array([psnr, all(np.allclose(*pair) for pair in planes), 1])
        return np.array([psnr, np.mean([ssim(*pair) for pair in planes]).clip(0, 1), 1])

    def metrics(self, totals: Array) -> dict[str, float]:
        psnr, similarity, images = totals
        return {"metrics/PSNR": ratio(psnr, images), "metrics/SSIM": ratio(similarity, images)}

    def sketch(self, prediction: DenseMap) -> Array:
        self.values_of(prediction, 3)
        return super().sketch(prediction).clip(0, 1).astype(np.float16)

    def alike(self, reference: Array, candidate: Array) -> Array:
        return (np.abs(reference - candidate) <= 0.02).all(axis=2)

    def panels(self, image: Image, prediction: DenseMap, truth: DenseMap) -> dict[str, Image]:
        wanted, made = (panels.thinned(each.values).clip(0, 1) for each in (truth, prediction))
        return {
            "truth": panels.picture(self.displayed(wanted)),
            "prediction": panels.picture(self.displayed(made)),
            "error": panels.heat(np.abs(made - wanted).mean(axis=2), 0, 0.25),
        }

    def displayed(self, colors: Array) -> Array:
        return colors

    def _as_large_as(self, truth: DenseMap, prediction: DenseMap) -> Array:
        made, wanted = self.values_of(prediction, 3).shape, truth.values.shape
        if made != wanted:
            raise RecipeError(
                f"The model makes a picture of {made[1]}x{made[0]} where the target is "
                f"{wanted[1]}x{wanted[0]}. Use a dataset made for this model's scale and, if the "
                "model enlarges, a recipe whose head is of the kind `restored`."
            )
        return prediction.values


def ssim(first: Array, second: Array) -> float:
    """Of two float32 planes from 0 to 1, over every window that lies wholly inside them."""
    rows, columns = (side - _SIDE + 1 for side in first.shape)
    step = max(_STRIP_PIXELS // first.shape[1], 64)
    strips = (slice(top, top + step + _SIDE - 1) for top in range(0, rows, step))
    return sum(_ssim_total(first[strip], second[strip]) for strip in strips) / (rows * columns)


def _ssim_total(first: Array, second: Array) -> float:
    # Written in the planes' sum and difference, SSIM takes four filters in place of five.
    squared_sum, sum_variance = _moments(first + second)
    squared_gap, gap_variance = _moments(first - second)
    squared_sum += 2 * _C1
    sum_variance += 2 * _C2
    above = (squared_sum - squared_gap) * (sum_variance - gap_variance)
    squared_sum += squared_gap
    sum_variance += gap_variance
    squared_sum *= sum_variance
    above /= squared_sum
    inside = slice(_SIDE // 2, -(_SIDE // 2))
    return cv2.sumElems(above[inside, inside])[0]


def _moments(plane: Array) -> tuple[Array, Array]:
    """The squared mean and the variance in the window around each pixel. Overwrites `plane`."""
    squared_mean = cv2.sepFilter2D(plane, -1, _WINDOW, _WINDOW)
    squared_mean *= squared_mean
    plane *= plane
    variance = cv2.sepFilter2D(plane, -1, _WINDOW, _WINDOW)
    variance -= squared_mean
    return squared_mean, variance


TASK = Restore
