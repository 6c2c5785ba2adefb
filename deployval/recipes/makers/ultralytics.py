"""Ultralytics' detectors, and what its other tasks share with them."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import DenseBoxes, anchor_counts
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox, Stretch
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
    if is_rtdetr(model):
        return FinalRows(boxes="centers", normalized=True, extra=extra, clip=False)
    return FinalRows(extra=extra) if is_final(model) else DenseBoxes(extra=extra)


def is_final(model: Subject) -> bool:
    """Whether the export has chosen its boxes, by NMS or with an NMS-free head."""
    arguments = model.literal("args", {})
    if model.literal("end2end") or arguments.get("nms"):
        return True
    if "end2end" in model.info.metadata:
        return False
    # Older releases do not say. Raw outputs have an anchor a column; final ones a box a row.
    shape = _first_shape(model)
    return len(shape) == 3 and shape[2] not in anchor_counts(model.fixed_size or model.dry_size)


def is_rtdetr(model: Subject) -> bool:
    metadata = model.info.metadata
    return "rtdetr" in metadata.get("head", metadata.get("description", "")).lower().replace(
        "-", ""
    )


def _first_shape(model: Subject) -> tuple[int, ...]:
    declared = model.info.outputs[0].shape if model.info.outputs else None
    if declared and all(declared):
        return tuple(side or 0 for side in declared)
    return next(iter(model.output_shapes), ())


def base_recipe(model: Subject) -> Recipe:
    """The detector's recipe at this model's size and channels, for a task to adapt."""
    return replace(
        DETECT,
        resize=replace(Stretch() if is_rtdetr(model) else DETECT.resize, size=size_of(model)),
        pixels=Pixels(order="gray" if model.literal("channels") == 1 else "rgb"),
    )


def reason(model: Subject) -> str:
    return f"the metadata is Ultralytics', for the task {task_of(model)}"


def from_metadata(model: Subject) -> list[Match]:
    if task_of(model) != "detect":
        return []
    return [Match(replace(base_recipe(model), head=box_head(model)), reason(model))]
