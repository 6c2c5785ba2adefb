"""Surface normals: the angle to the labeled direction, over all the dataset's pixels."""

from __future__ import annotations

import zlib
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from deployval.core.arrays import Array, Image
from deployval.core.evidence import Evidence, Row, pack_bytes
from deployval.core.maps import DenseMap
from deployval.tasks import panels
from deployval.tasks.maps import MapTask, blocks, ratio, sampled
from deployval.tasks.task import UNDEFINED, KeyInfo, Scores

_WITHIN = {"metrics/within_11_25": 11.25, "metrics/within_22_5": 22.5, "metrics/within_30": 30.0}
_STEPS = 1000  # a degree, in the histogram that the median is read from
_SAME_WITHIN = 5  # degrees
_SHORTEST = 1e-12


def angles(ours: Array, theirs: Array) -> Array:
    """Degrees between vectors of any length, along the last axis; 180 if one of `ours` is zero."""
    ours, theirs = ours.reshape(-1, 3).T, theirs.reshape(-1, 3).T
    degrees = np.empty(ours.shape[1])
    for block in blocks(len(degrees)):
        a, b = (vectors[:, block].astype(np.float64, order="C") for vectors in (ours, theirs))
        squares = np.einsum("ij,ij->j", a, a)
        is_zero = squares <= _SHORTEST**2
        squares *= np.einsum("ij,ij->j", b, b)
        squares[squares == 0] = 1
        cosines = np.einsum("ij,ij->j", a, b) / np.sqrt(squares)
        cosines[is_zero] = -1
        np.multiply(np.arccos(cosines.clip(-1, 1)), 180 / np.pi, out=degrees[block])
    return degrees


class Normal(MapTask):
    """Sums: the pixels, their angles, and those within each limit."""

    main_key = "metrics/within_11_25"
    keys: ClassVar = {
        "metrics/mean_angular_error": KeyInfo("lower", "error", resolution=0.05),
        "metrics/median_angular_error": KeyInfo("lower", "error", resolution=0.05),
        **dict.fromkeys(_WITHIN, KeyInfo(scale="percent")),
        "fitness": KeyInfo(alias_of=main_key),
    }
    agreement_meaning = f"of sampled normals are within {_SAME_WITHIN} degrees"

    def sketch(self, prediction: DenseMap) -> Array:
        return sampled(self.values_of(prediction, channels=3))

    def statistics(self, prediction: DenseMap, truth: DenseMap) -> Row:
        errors = angles(prediction.values, truth.values)
        errors = errors if truth.valid is None else errors[truth.valid.ravel()]
        within = (np.count_nonzero(errors <= limit) for limit in _WITHIN.values())
        sums = np.array([[len(errors), errors.sum(), *within]], np.float64)
        errors *= _STEPS
        counts = np.bincount(np.rint(errors, out=errors).astype(np.intp))
        return {"sums": sums, **pack_bytes("histogram", [_packed(counts)])}

    def metrics(self, totals: Array) -> dict[str, float]:
        pixels, degrees, *within = totals
        percents = {k: ratio(100 * count, pixels) for k, count in zip(_WITHIN, within, strict=True)}
        return {
            "metrics/mean_angular_error": ratio(degrees, pixels),
            "metrics/median_angular_error": UNDEFINED,  # needs the histograms: see `reduce`
            **percents,
            "fitness": ratio(within[0], pixels),
        }

    def reduce(self, evidence: Evidence) -> Scores:
        scores, total = super().reduce(evidence), np.zeros(180 * _STEPS + 1, np.int64)
        for place in range(len(evidence)):
            counts = _unpacked(evidence.row(place)["histogram"].tobytes())
            total[: len(counts)] += counts
        below = total.cumsum()
        middle = np.searchsorted(below, [(below[-1] - 1) // 2, below[-1] // 2], side="right")
        median = {"metrics/median_angular_error": float(middle.mean() / _STEPS)}
        return replace(scores, metrics={**scores.metrics, **median})

    def alike(self, reference: Array, candidate: Array) -> Array:
        close = angles(candidate, reference).reshape(reference.shape[:2]) <= _SAME_WITHIN
        return close | (reference == candidate).all(axis=2)

    def panels(self, image: Image, prediction: DenseMap, truth: DenseMap) -> dict[str, Image]:
        found, labeled = panels.thinned(prediction.values), panels.thinned(truth.values)
        valid = None if truth.valid is None else panels.thinned(truth.valid)
        errors = angles(found, labeled).reshape(found.shape[:2])
        return {
            "truth": panels.picture(_colors(labeled), valid),
            "prediction": panels.picture(_colors(found)),
            "error": panels.heat(errors, 0, 60, valid),
        }


def _colors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), _SHORTEST) / 2 + 0.5


def _packed(counts: Array) -> bytes:
    """The width of a count in bytes, and then all first bytes, all second bytes and so on."""
    width = np.min_scalar_type(counts.max(initial=0)).itemsize
    planes = counts.astype(f"<u{width}").view(np.uint8).reshape(-1, width).T
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return bytes([width]) + packer.compress(planes.tobytes()) + packer.flush()


def _unpacked(packed: bytes) -> Array:
    planes = np.frombuffer(zlib.decompress(packed[1:]), np.uint8).reshape(packed[0], -1)
    return sum(
        (plane.astype(np.int64) << 8 * i for i, plane in enumerate(planes)), np.zeros(1, int)
    )


TASK = Normal
