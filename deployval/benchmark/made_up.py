"""Input for a model that no recipe is known for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from deployval.core.arrays import Array, Size
from deployval.core.errors import OptionError, nearest_hint
from deployval_engines.protocol import TensorSpec

Shape = tuple[int, ...]
_MOST_VALUES = 2**30


def made_up_feed(
    inputs: Sequence[TensorSpec], batch: int, size: Size | None, shapes: Mapping[str, Shape]
) -> dict[str, Array]:
    names = [spec.name for spec in inputs]
    for name in shapes.keys() - set(names):
        raise OptionError(
            f"shapes names {name!r}, but the inputs are {names}.{nearest_hint(name, names)}"
        )
    chosen = {spec.name: shapes.get(spec.name) or _shape(spec, batch, size) for spec in inputs}
    images = [shape for shape in chosen.values() if len(shape) == 4]
    if size and not any(size in (shape[2:], shape[1:3]) for shape in images):
        raise OptionError(f"imgsz is {size[0]}x{size[1]}, but the inputs are {chosen}.")
    if sum(map(math.prod, chosen.values())) > _MOST_VALUES:
        raise OptionError(f"The inputs {chosen} are past the limit of {_MOST_VALUES:,} values.")
    return {spec.name: _values(chosen[spec.name], np.dtype(spec.dtype)) for spec in inputs}


def _shape(spec: TensorSpec, batch: int, size: Size | None) -> Shape:
    """The first axis is the batch; of four axes, two other free ones are the image's sides."""
    sides = list((None, 3, None, None) if spec.shape is None else spec.shape)
    if sides and sides[0] is None:
        sides[0] = batch
    free = [axis for axis, side in enumerate(sides) if side is None]
    is_image = len(sides) == 4 and len(free) == 2
    if is_image and size:
        sides[free[0]], sides[free[1]] = size
    elif free:
        shown = "x".join("?" if side is None else str(side) for side in sides)
        way = "imgsz" if is_image else f"shapes, as in {spec.name}:{shown.replace('?', '8')}"
        raise OptionError(f"The input {spec.name} ({shown}) has free sides. Pass {way}.")
    return tuple(side or 0 for side in sides)


def _values(shape: Shape, dtype: np.dtype) -> Array:
    """Noise for pixels; ones for sizes, indices and masks, for which noise would be invalid."""
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype)
    if dtype == np.uint8:
        return np.asarray(random.integers(0, 256, shape, np.uint8))
    return np.ones(shape, dtype)
