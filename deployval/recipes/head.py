"""What every output layout provides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from deployval.core.arrays import Array
from deployval.core.boxes import clip
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.core.predictions import Instances, Prediction, Rows
from deployval.recipes.part import Part
from deployval.recipes.placement import Placement

Outputs = Mapping[str, Array]


class Head(Part, frozen=True, kw_only=True):
    """Reads a model's outputs. Every method but `split` sees one image, with no batch axis."""

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        """A batch's outputs, image by image."""
        for name, output in outputs.items():
            if output.shape[:1] != (batch,):
                raise RecipeError(
                    f"Output {name!r} has shape {list(output.shape)} for a batch of {batch}. "
                    "If the export froze its batch size, pass that as batch; otherwise the "
                    "recipe does not fit this model."
                )
        return [{name: out[slot] for name, out in outputs.items()} for slot in range(batch)]

    def class_count(self, outputs: Outputs) -> int | None:
        """None if the outputs do not show it."""
        return None

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        raise NotImplementedError


@dataclass(frozen=True)
class Found(Rows):
    """The boxes that a head keeps, by falling score, still on the canvas."""

    boxes: Array  # n x 4 corners
    scores: Array
    classes: Array  # int32
    rows: Array  # the anchor or query that each came from
    extras: Array | None = None  # n x k: its further columns, such as mask coefficients


class BoxHead(Head, frozen=True, kw_only=True):
    """A head that finds boxes. Heads for masks and keypoints hold one and add to its boxes."""

    clip: bool = True

    def find(self, outputs: Outputs, placement: Placement, limits: Limits) -> Found:
        raise NotImplementedError

    def instances(self, found: Found, placement: Placement) -> Instances:
        boxes = placement.to_image(found.boxes)
        boxes = clip(boxes, placement.image) if self.clip else boxes
        return Instances(boxes, found.scores, found.classes)

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Instances:
        return self.instances(self.find(outputs, placement, limits), placement)


def output_of(outputs: Outputs, which: str | int, rank: int | None = None) -> Array:
    """An output by name or by place. `rank` does not count the batch axis."""
    names = list(outputs)
    name = names[which] if isinstance(which, int) and -len(names) <= which < len(names) else which
    if not isinstance(name, str) or name not in outputs:
        raise RecipeError(f"The recipe reads output {which!r}, but the model has {names}.")
    output = outputs[name]
    if rank is not None and output.ndim != rank:
        raise RecipeError(
            f"The recipe expects {rank} axes for each image in output {name!r}, "
            f"but its shape is {list(output.shape)}."
        )
    return output
