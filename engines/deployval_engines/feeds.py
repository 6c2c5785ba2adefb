"""Check a feed against a model's inputs, so that every engine refuses a bad one alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.errors import EngineError
from deployval_engines.protocol import Arrays, TensorSpec


def checked_feed(feed: Arrays, inputs: Sequence[TensorSpec]) -> dict[str, NDArray[Any]]:
    """Contiguous arrays in the model's order. Floats are cast to the model's own float type."""
    names = [spec.name for spec in inputs]
    if set(feed) != set(names):
        raise EngineError(f"The model takes the inputs {names}, but was fed {list(feed)}.")
    return {spec.name: _checked_array(feed[spec.name], spec) for spec in inputs}


class FeedChecker:
    """`checked_feed`, done only once for a series of feeds that are alike and need no change."""

    def __init__(self, inputs: Sequence[TensorSpec]) -> None:
        self._inputs = inputs
        self._passed: object = None

    def __call__(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        form = [(name, a.shape, a.strides, a.dtype) for name, a in feed.items()]
        if form == self._passed:
            return dict(feed)
        arrays = checked_feed(feed, self._inputs)
        if list(feed) == list(arrays) and all(arrays[name] is feed[name] for name in feed):
            self._passed = form
        return arrays


def _checked_array(array: NDArray[Any], spec: TensorSpec) -> NDArray[Any]:
    if spec.shape is not None and not _fits(array.shape, spec.shape):
        wanted = ", ".join("any" if side is None else str(side) for side in spec.shape)
        raise EngineError(
            f"The input {spec.name} takes the shape [{wanted}], but was fed {list(array.shape)}. "
            "Use the model's own size and batch, or export it with free ones."
        )
    dtype = np.dtype(spec.dtype)
    if array.dtype != dtype and not array.dtype.kind == dtype.kind == "f":
        raise EngineError(f"The input {spec.name} takes {spec.dtype}, but was fed {array.dtype}.")
    return np.asarray(array, dtype=dtype, order="C")


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(
        want in (None, side) for side, want in zip(shape, wanted, strict=True)
    )


def check_signature(model: str, specs: Sequence[TensorSpec]) -> None:
    """Refuse inputs and outputs that are not arrays of a NumPy type."""
    for spec in specs:
        if spec.dtype not in np.sctypeDict:
            raise EngineError(
                f"{spec.name} of {model} is not a tensor of a NumPy type (found: {spec.dtype}). "
                "Export the model with plain float32 or float16 inputs and outputs."
            )
