"""Megvii's YOLOX."""

from __future__ import annotations

from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox

YOLOX = Recipe(
    name="yolox",
    resize=Letterbox(size=(640, 640), anchor="top-left", rounding="floor", undo="ratio"),
    pixels=Pixels(order="bgr", divisor=1),
    head=DenseBoxes(
        layout="channels_last", strides=(8, 16, 32), objectness=True, candidates="best"
    ),
)
NAMED = {"yolox": YOLOX}
