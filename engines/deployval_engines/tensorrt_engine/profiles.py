"""The input shapes that a plan takes, and those that a new one is built for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from deployval_engines.errors import EngineError
from deployval_engines.onnx_graph import OnnxGraph
from deployval_engines.protocol import EngineSettings, TensorSpec

DEFAULT_BATCH = 8
SMALLEST_SIDE = 32

Shape = tuple[int, ...]


@dataclass(frozen=True)
class ShapeRange:
    smallest: Shape
    usual: Shape  # what the kernels are tuned for
    largest: Shape

    def holds(self, shape: Shape) -> bool:
        sides = zip(self.smallest, shape, self.largest, strict=True)
        return all(low <= side <= high for low, side, high in sides)

    def __str__(self) -> str:
        sides = zip(self.smallest, self.largest, strict=True)
        return (
            f"[{', '.join(str(low) if low == high else f'{low}..{high}' for low, high in sides)}]"
        )


Profile = Mapping[str, ShapeRange]  # by input name


def describe(profile: Profile) -> str:
    return ", ".join(f"{name} {shapes}" for name, shapes in profile.items())


def pick_profile(profiles: Sequence[Profile], shapes: Mapping[str, Shape]) -> int:
    for index, profile in enumerate(profiles):
        if all(profile[name].holds(shape) for name, shape in shapes.items()):
            return index
    fed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    raise EngineError(
        f"The plan takes {' or '.join(map(describe, profiles))}, but was fed {fed}. "
        "Use a batch and an image size in that range, or build the plan for these."
    )


def profiles_to_try(graph: OnnxGraph, settings: EngineSettings) -> list[Profile]:
    """The widest first: some networks are not valid on small images (a top 300 of 21 anchors)."""
    size = settings.image_size or _size_in(graph.metadata)
    first = graph.inputs[0].shape if graph.inputs else None
    fixed_batch = first[0] if first and len(first) == 4 else None
    batch = (fixed_batch or 1, fixed_batch or settings.batch or DEFAULT_BATCH)
    channels = graph.metadata.get("channels", "")
    largest = {"batch": batch[1], "channels": int(channels) if channels.isdecimal() else 3}
    if size:
        largest.update(height=size[0], width=size[1])
    one_size = {**largest, "batch": batch[0]}
    any_size = {
        axis: min(side, SMALLEST_SIDE) if axis in ("height", "width") else side
        for axis, side in one_size.items()
    }
    wide, narrow = (
        {
            spec.name: ShapeRange(_shape(spec, low), _shape(spec, largest), _shape(spec, largest))
            for spec in graph.inputs
        }
        for low in (any_size, one_size)
    )
    return [wide] if wide == narrow else [wide, narrow]


def _shape(spec: TensorSpec, sides: Mapping[str, int]) -> Shape:
    if spec.shape is None:
        raise EngineError(
            f"The input {spec.name} declares no shape, and TensorRT needs one. "
            "Export the model again with shapes."
        )
    shape = []
    for index, (side, axis) in enumerate(zip(spec.shape, _axes(spec.shape), strict=True)):
        if side is None and axis in ("height", "width") and axis not in sides:
            raise EngineError(
                f"The input {spec.name} has a free image size, and the model does not say which "
                "it was made for. A plan needs a limit: set imgsz to the largest input."
            )
        if side is None and axis not in sides:
            raise EngineError(
                f"Axis {index} of the input {spec.name} is free, and is neither a batch nor an "
                "image side. Export the model with it fixed, or build the plan with trtexec."
            )
        shape.append(side or sides[axis])
    return tuple(shape)


def _axes(shape: tuple[int | None, ...]) -> tuple[str, ...]:
    if len(shape) == 4:
        channels_last = shape[3] in (1, 3) and shape[1] not in (1, 3)
        if channels_last:
            return ("batch", "height", "width", "channels")
        return ("batch", "channels", "height", "width")
    if len(shape) == 3 and shape[1:] == (None, None):  # a pixel mask, or one image with no batch
        return ("batch", "height", "width")
    return ("batch", *["other"] * len(shape))[: len(shape)]


def _size_in(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    """From LibreYOLO's two keys, or from `imgsz`: one side, or "[height, width]"."""
    pair = f"{metadata.get('imgsz_h', '')} {metadata.get('imgsz_w', '')}"
    sides = re.findall(r"[1-9]\d*", pair.strip() or metadata.get("imgsz", ""))
    return (int(sides[0]), int(sides[-1])) if sides else None
