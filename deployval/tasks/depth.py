"""Monocular depth, scored after a scale and a shift are fitted to each image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deployval.core.arrays import Array, Image
from deployval.core.errors import RecipeError
from deployval.core.evidence import Evidence, Row
from deployval.core.maps import DenseMap
from deployval.core.opencv import cv2
from deployval.tasks import panels
from deployval.tasks.maps import MapTask, blocks, ratio, sampled
from deployval.tasks.task import UNDEFINED, Agreement, KeyInfo, Safeguard

_TINY = 1e-6
_DELTAS = (1.25, 1.25**2, 1.25**3)
_KEYS = ("abs_rel", "rmse", "delta1", "delta2", "delta3")
_SAME_WITHIN = 0.05


@dataclass(frozen=True)
class Encoding:
    from_depth: Callable[[Array], Array]
    to_depth: Callable[[Array], Array]  # may overwrite what it is given


def _positive(values: Array) -> Array:
    return np.maximum(values, _TINY, out=values)


ENCODINGS = {
    "inverse_depth": Encoding(lambda depth: 1 / depth, lambda v: np.divide(1, _positive(v), out=v)),
    "depth": Encoding(lambda depth: depth, _positive),
    "log_depth": Encoding(np.log, lambda v: np.exp(v.clip(-50, 50))),
}


@dataclass(frozen=True)
class Fit:
    """How a model's values become depths, on one image."""

    encoding: int  # a place in ENCODINGS
    scale: float
    shift: float

    def depths(self, values: Array) -> Array:
        aligned = np.multiply(values, self.scale, dtype=np.float64)
        aligned += self.shift
        return list(ENCODINGS.values())[int(self.encoding)].to_depth(aligned)


def fit(values: Array, depths: Array, encoding: str) -> Fit:
    """By least squares. A flat or inverted map is only shifted, so that it earns nothing."""
    encode, place, count = ENCODINGS[encoding].from_depth, [*ENCODINGS].index(encoding), len(values)
    origin, sums = float(values[0]), np.zeros(4)  # measured from one value, a flat map is exactly 0
    for block in blocks(count):
        x, y = values[block].astype(np.float64), encode(depths[block].astype(np.float64))
        x -= origin
        squares = cv2.norm(x, cv2.NORM_L2SQR)
        sums += np.einsum("i->", x), np.einsum("i->", y), squares, np.einsum("i,i", x, y)
    sum_x, sum_y, sum_xx, sum_xy = sums
    spread = count * sum_xx - sum_x * sum_x
    scale = (count * sum_xy - sum_x * sum_y) / spread if spread > 0 else 0
    if scale > 0:
        return Fit(place, scale, (sum_y - scale * sum_x) / count - scale * origin)
    return Fit(place, 1, _lower_median(encode(depths.astype(np.float64))) - _lower_median(values))


def errors(values: Array, depths: Array, fitted: Fit) -> Array:
    """The values of _KEYS for one image."""
    sums = np.zeros(len(_KEYS))
    for block in blocks(len(values)):
        found, labeled = fitted.depths(values[block]), depths[block].astype(np.float64)
        squares = cv2.norm(found, labeled, cv2.NORM_L2SQR)
        ratios = np.divide(found, labeled, out=found)
        within = [np.count_nonzero(ratios < d) - np.count_nonzero(ratios <= 1 / d) for d in _DELTAS]
        ratios -= 1
        sums += cv2.norm(ratios, cv2.NORM_L1), squares, *within
    means = sums / len(values)
    means[1] **= 0.5
    return means


class Depth(MapTask):
    """Sums: the image's value of each key, and a 1 if it is scored."""

    main_key = "metrics/delta1"
    keys: ClassVar = {
        "metrics/abs_rel": KeyInfo("lower", "error", resolution=1e-3),
        "metrics/rmse": KeyInfo("lower", "error", resolution=1e-3),
    }
    agreement_meaning = f"of sampled values are within {_SAME_WITHIN:.0%}, before alignment"

    def sketch(self, prediction: DenseMap) -> Array:
        values = self.values_of(prediction, channels=1)
        if prediction.encoding not in ENCODINGS:
            raise RecipeError(
                "The recipe does not say what the depth map holds. Set the head's `encoding` to "
                "inverse_depth (larger is nearer), depth or log_depth."
            )
        return sampled(values)

    def statistics(self, prediction: DenseMap, truth: DenseMap) -> Row:
        values, depths = _valid_pixels(prediction, truth)
        if len(values) < 2:
            fitted, sums = Fit(0, 0, 0), np.zeros(len(_KEYS) + 1)
        else:
            fitted = fit(values, depths, str(prediction.encoding))
            sums = np.append(errors(values, depths, fitted), 1)
        counted = sums[-1] > 0 and (truth.valid is None or sampled(truth.valid))
        return {
            "sums": sums[None],
            "fit": np.array([[fitted.encoding, fitted.scale, fitted.shift]], np.float64),
            "truth_sketch": np.where(counted, sampled(truth.values), np.float32(0))[None],
        }

    def metrics(self, totals: Array) -> dict[str, float]:
        return {f"metrics/{key}": ratio(totals[i], totals[-1]) for i, key in enumerate(_KEYS)}

    def alike(self, reference: Array, candidate: Array) -> Array:
        sizes = np.abs(reference)
        # Near zero, as in the sky of an inverse depth map, any noise is a large share.
        sizes = np.maximum(sizes, sizes.mean(axis=1, keepdims=True) / 10)
        return np.abs(candidate - reference) <= _SAME_WITHIN * sizes

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        before, after = (e["sketch"].astype(np.float64) for e in (reference, candidate))
        figures = {
            "scale_ratio": ratio(after.std(axis=1).sum(), before.std(axis=1).sum()),
            "value_drift": ratio(np.abs(after - before).sum(), np.abs(before).sum()),
        }
        return replace(super().agreement(reference, candidate), figures=figures)

    def safeguards(self, reference: Evidence, candidate: Evidence) -> list[Safeguard]:
        # Fitting each model anew hides a drift in scale or offset, which an application would see.
        before, after = (_delta1_as_fitted(reference, e["sketch"]) for e in (reference, candidate))
        if before == UNDEFINED or (reference["fit"][:, 0] != candidate["fit"][:, 0]).any():
            return []
        return [
            Safeguard("delta1_at_reference_fit", "delta1 at its scale and shift", before, after)
        ]

    def panels(self, image: Image, prediction: DenseMap, truth: DenseMap) -> dict[str, Image]:
        values, depths = _valid_pixels(prediction, truth)
        if len(values) < 2:
            return {}
        fitted = fit(values, depths, str(prediction.encoding))
        found = np.log(fitted.depths(panels.thinned(prediction.values)))
        valid = None if truth.valid is None else panels.thinned(truth.valid)
        labeled = np.log(np.fmax(panels.thinned(truth.values), _TINY))
        near, far = np.log([depths.min(), depths.max()])
        return {
            "truth": panels.heat(labeled, near, far, valid),
            "prediction": panels.heat(found, near, far),
            "error": panels.heat(np.abs(found - labeled), 0, np.log(2), valid),
        }


def _valid_pixels(prediction: DenseMap, truth: DenseMap) -> tuple[Array, Array]:
    if truth.valid is None or truth.valid.all():
        return prediction.values.ravel(), truth.values.ravel()
    return prediction.values[truth.valid], truth.values[truth.valid]


def _lower_median(values: Array) -> float:
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def _delta1_as_fitted(reference: Evidence, sketches: Array) -> float:
    rows = zip(sketches, reference["truth_sketch"], reference["fit"], strict=True)
    shares = [
        errors(values[depths > 0], depths[depths > 0], Fit(*fitted))[_KEYS.index("delta1")]
        for values, depths, fitted in rows
        if depths.any()
    ]
    return ratio(sum(shares), len(shares))


TASK = Depth
