"""A class for every pixel: as logits, or as ids where the export holds the argmax."""

from __future__ import annotations

from functools import partial

import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import OutputError
from deployval.core.limits import Limits
from deployval.core.maps import LabelMap, first_largest
from deployval.recipes.head import Head, Outputs, output_of
from deployval.recipes.heads.dense_map import Layout, planes_of
from deployval.recipes.placement import Placement
from deployval.recipes.sampling import blend, image_taps, nearest_onto_image, onto_image

MAX_ID = 1 << 24
_MOST_CONTESTED = 0.1  # past this share of the cells, resizing whole planes is faster
_VALUES_AT_ONCE = 1 << 16


class LabelMapHead(Head, frozen=True, kw_only=True, tag="label_map"):
    """Integers, or an output with no channel axis, are ids. One logit means class 1 above zero."""

    output: str | int = 0
    layout: Layout = "channels_first"
    align_corners: bool = False
    # Take the argmax before resizing to the image, as an export that gives ids does.
    argmax_on_canvas: bool = False

    def class_count(self, outputs: Outputs) -> int | None:
        return None if self._holds_ids(outputs) else len(self._logits(outputs))

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> LabelMap:
        if self._holds_ids(outputs):
            ids = nearest_onto_image(id_map(outputs, self.output, self.layout), placement)
            return LabelMap(ids, np.arange(int(ids.max()) + 1, dtype=np.int32))
        logits = self._logits(outputs)
        if self.argmax_on_canvas:
            whole = Placement.of(placement.canvas, placement.canvas, placement.canvas)
            ids = nearest_onto_image(resized_argmax(logits, whole, self.align_corners), placement)
        else:
            ids = resized_argmax(logits, placement, self.align_corners)
        resized = partial(onto_image, logits, placement, self.align_corners)
        return LabelMap(ids, np.arange(len(logits), dtype=np.int32), logits=resized)

    def _holds_ids(self, outputs: Outputs) -> bool:
        output = output_of(outputs, self.output)
        if output.ndim != 3:
            return True
        channels = output.shape[0 if self.layout == "channels_first" else 2]
        return output.dtype.kind != "f" and channels == 1

    def _logits(self, outputs: Outputs) -> Array:
        logits = planes_of(outputs, self.output, self.layout)
        return np.concatenate([np.zeros_like(logits), logits]) if len(logits) == 1 else logits


def id_map(outputs: Outputs, which: str | int, layout: Layout = "channels_first") -> Array:
    """An output of ids as height x width. Some engines give integers as floats."""
    ids = output_of(outputs, which)
    if ids.ndim == 3 and ids.shape[axis := 0 if layout == "channels_first" else 2] == 1:
        ids = ids.squeeze(axis)
    ids = output_of({str(which): ids}, 0, rank=2)
    if ids.dtype == np.uint8:
        return ids
    lowest, highest = ids.min(), ids.max()
    if lowest < 0 or highest > MAX_ID or (ids.dtype.kind == "f" and (ids % 1).any()):
        raise OutputError(
            f"Output {which!r} is read as ids, whole numbers from 0 to {MAX_ID:,}, but it holds "
            f"{ids.dtype} from {lowest:g} to {highest:g}. Logits need an axis for the classes."
        )
    return ids.astype(np.uint8 if highest < 256 else np.int32)


def resized_argmax(logits: Array, placement: Placement, align_corners: bool = False) -> Array:
    """The argmax of the logits once they are resized to the image, mostly without resizing them.

    A pixel is a blend of four cells. Where one class leads in all four, it leads in the blend.
    """
    leaders = first_largest(logits, len(logits))
    if leaders.shape == placement.canvas and placement.resized == placement.image:
        return nearest_onto_image(leaders, placement)
    padded = np.pad(leaders, ((0, 1), (0, 1)), "edge")
    contested = (leaders != padded[1:, :-1]) | (leaders != padded[:-1, 1:])
    contested |= leaders != padded[1:, 1:]
    if np.count_nonzero(contested) > _MOST_CONTESTED * contested.size:
        planes = (onto_image(plane[None], placement, align_corners)[0] for plane in logits)
        return first_largest(planes, len(logits))
    rows, columns = image_taps(leaders.shape, placement, align_corners)
    ids = leaders.take(columns.before, 1)[rows.before]
    pixels = np.flatnonzero(contested.take(columns.before, 1)[rows.before])
    cells, step = logits.reshape(len(logits), -1), max(_VALUES_AT_ONCE // len(logits), 1024)
    for start in range(0, len(pixels), step):
        y, x = np.divmod(pixels[start : start + step], ids.shape[1])
        left, right, across = columns.before[x], columns.after[x], columns.weight[x]
        above, below = (
            blend(cells.take(first + left, 1), cells.take(first + right, 1), across)
            for first in (rows.before[y] * leaders.shape[1], rows.after[y] * leaders.shape[1])
        )
        ids[y, x] = first_largest(blend(above, below, rows.weight[y]), len(logits))
    return ids
