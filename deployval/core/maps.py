"""Predictions and truths that hold something for every pixel of the image."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from deployval.core.arrays import Array


@dataclass(frozen=True)
class DenseMap:
    """Numbers: depths, directions, probabilities, or colors in RGB order."""

    values: Array  # float32; height x width, or height x width x channels in any memory order
    valid: Array | None = None  # of a truth: height x width, bool; None if every pixel counts
    encoding: str | None = None  # of a prediction: what the numbers are, if a task has a choice

    def relabeled(self, table: Array) -> DenseMap:
        return self


@dataclass(frozen=True)
class LabelMap:
    """Regions: one for each class in a semantic map, one for each segment in a panoptic one.

    The class of a pixel is classes[regions[y, x]], so renumbering never touches the pixels.
    """

    regions: Array  # height x width, integers
    classes: Array  # for each region, int32; -1 is no class, which in a truth is not scored
    crowd: Array | None = None  # for each region of a panoptic truth, bool
    # Makes regions x height x width logits, if the model gives them. Too large to keep at hand.
    logits: Callable[[], Array] | None = None

    def relabeled(self, table: Array) -> LabelMap:
        return replace(self, classes=np.where(self.classes < 0, self.classes, table[self.classes]))


def first_largest(planes: Iterable[Array], count: int) -> Array:
    """The argmax over `count` planes, one at a time, in the smallest type that holds it."""
    planes = iter(planes)
    best = next(planes).copy()
    places = np.zeros(best.shape, np.min_scalar_type(count - 1))
    for place, plane in enumerate(planes, 1):
        # Places only rise, so a maximum does the work of a far slower masked assignment.
        np.maximum(places, (plane > best).view(np.uint8) * places.dtype.type(place), out=places)
        np.maximum(best, plane, out=best)
    return places


def softmax(logits: Array, axis: int = 0) -> Array:
    weights = np.exp(logits - logits.max(axis=axis, keepdims=True))
    weights /= weights.sum(axis=axis, keepdims=True)
    return weights


def joint_runs(*maps: Array) -> tuple[list[Array], Array]:
    """Each map's value along every stretch in which none of them changes, and its length.

    Regions are large, so this leaves a small part of the pixels to be counted.
    """
    flat = [values.ravel() for values in maps]
    begins = np.zeros(flat[0].size, bool)
    begins[0] = True
    for values in flat:
        begins[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(begins)
    return [values[starts] for values in flat], np.diff(starts, append=begins.size)
