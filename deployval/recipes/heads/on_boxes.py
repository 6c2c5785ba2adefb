"""The base of heads that add a mask, keypoints or an angle to another head's boxes."""

from __future__ import annotations

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.recipes.head import BoxHead, Found, Head, Outputs


class OnBoxes(Head, frozen=True, kw_only=True):
    boxes: BoxHead

    def split(self, outputs: Outputs, batch: int) -> list[Outputs]:
        return self.boxes.split(outputs, batch)

    def class_count(self, outputs: Outputs) -> int | None:
        return self.boxes.class_count(outputs)


def extras_of(found: Found, wanted: str) -> Array:
    if found.extras is None:
        raise RecipeError(
            f"The recipe reads {wanted} from the columns after each box's scores, but its box "
            "head has none. Set the box head's `extra` to their number."
        )
    return found.extras


def rows_of(output: Array, found: Found) -> Array:
    """Which row of a further output belongs to each box."""
    if len(found.rows) and found.rows.max() >= len(output):
        raise RecipeError(
            f"The recipe expects a row for every box in the output of shape {list(output.shape)}, "
            f"but it has no row {found.rows.max()}. It does not fit this model."
        )
    return found.rows
