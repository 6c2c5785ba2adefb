"""Megvii's YOLOX."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.output_table import output_table
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox
from deployval.recipes.subject import Match, Subject

_DECODED = DenseBoxes(layout="channels_last", objectness=True, candidates="best")
YOLOX = Recipe(
    name="yolox",
    resize=Letterbox(size=(640, 640), anchor="top-left", rounding="floor", undo="ratio"),
    pixels=Pixels(order="bgr", divisor=1),
    head=replace(_DECODED, strides=(8, 16, 32)),
)
YOLOX_DECODED = replace(YOLOX, name="yolox_decoded", head=_DECODED)
NAMED = {"yolox": YOLOX, "yolox_decoded": YOLOX_DECODED}

_ASSUMED = ("YOLOX's preprocessing is assumed: BGR, 0-255, padded right and below.",)


def from_signature(model: Subject) -> list[Match]:
    table = output_table(model)
    if not table or table.channels_first or not table.strides or table.per_cell != 1:
        return []
    if table.width < 6 or table.is_final or not table.are_scores(slice(4, None)):
        return []
    if table.are_offsets:
        recipe = replace(YOLOX, head=replace(_DECODED, strides=table.strides))
        return [Match(recipe, "it gives raw offsets for each cell", _ASSUMED)]
    if not table.in_pixels:
        return []
    if table.may_be_corners or table.width == 4 + 80 or table.has_dummy_objectness:
        return []
    return [Match(YOLOX_DECODED, "it gives a box and an objectness for each cell", _ASSUMED)]
