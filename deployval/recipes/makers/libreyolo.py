"""LibreYOLO's detectors, and what its other tasks share with them."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import RecipeError
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox
from deployval.recipes.subject import Match, Subject

YOLO9 = Recipe(
    name="yolo9",
    resize=Letterbox(size=(640, 640), anchor="top-left", rounding="floor", undo="ratio"),
    head=DenseBoxes(boxes="corners", clip_before_nms=True),
)
NAMED = {"yolo9": YOLO9}


def task_of(model: Subject) -> str | None:
    """The task as LibreYOLO names it, or None for another maker's model."""
    metadata = model.info.metadata
    if "deployval_recipe" in metadata:
        return None
    if {"libreyolo_version", "model_family"} & metadata.keys():
        return metadata.get("task", "detect")
    return None


def family_of(model: Subject) -> str:
    return model.info.metadata.get("model_family", "")


def size_of(model: Subject) -> Size:
    side = model.literal("imgsz", 640)
    return model.literal("imgsz_h", side), model.literal("imgsz_w", side)


def reason(model: Subject) -> str:
    return f"the metadata is LibreYOLO's, for {family_of(model)} and the task {task_of(model)}"


def from_metadata(model: Subject) -> list[Match]:
    if task_of(model) != "detect":
        return []
    if family_of(model) != "yolo9":
        raise RecipeError(f"LibreYOLO's family {family_of(model)!r} is not supported.")
    centered = model.info.metadata.get("letterbox_pad") == "center"
    resize = replace(YOLO9.resize, size=size_of(model), anchor="center" if centered else "top-left")
    return [Match(replace(YOLO9, resize=resize), reason(model))]
