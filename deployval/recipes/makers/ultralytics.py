"""Ultralytics' detectors, and what its other tasks share with them."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox
from deployval.recipes.subject import Match, Subject

DETECT = Recipe(
    name="ultralytics",
    resize=Letterbox(size=(640, 640), rounding="ceil"),
    head=DenseBoxes(),
)
NAMED = {"ultralytics": DETECT}


def task_of(model: Subject) -> str | None:
    """The task as Ultralytics names it, or None for another maker's model."""
    metadata = model.info.metadata
    if {"deployval_recipe", "libreyolo_version", "model_family"} & metadata.keys():
        return None
    if metadata.get("author") == "Ultralytics" or {"task", "stride", "imgsz"} <= metadata.keys():
        return metadata.get("task", "detect")
    return None


def size_of(model: Subject) -> Size:
    size = model.literal("imgsz", 640)
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def box_head(model: Subject, extra: int = 0) -> BoxHead:
    """The head for this export's boxes, when each has `extra` further columns."""
    return DenseBoxes(extra=extra)


def base_recipe(model: Subject) -> Recipe:
    """The detector's recipe at this model's size and channels, for a task to adapt."""
    return replace(
        DETECT,
        resize=replace(DETECT.resize, size=size_of(model)),
        pixels=Pixels(order="gray" if model.literal("channels") == 1 else "rgb"),
    )


def reason(model: Subject) -> str:
    return f"the metadata is Ultralytics', for the task {task_of(model)}"


def from_metadata(model: Subject) -> list[Match]:
    if task_of(model) != "detect":
        return []
    return [Match(replace(base_recipe(model), head=box_head(model)), reason(model))]
