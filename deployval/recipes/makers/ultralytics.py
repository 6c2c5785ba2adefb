"""Ultralytics' detectors, and what its other tasks share with them."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import Count, DenseBoxes
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.maker_settings import Sides
from deployval.recipes.makers import efficient_nms
from deployval.recipes.output_table import OutputTable, output_table
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox, Stretch
from deployval.recipes.subject import Match, Subject

DETECT = Recipe(
    name="ultralytics",
    resize=Letterbox(size=(640, 640), rounding="ceil"),
    head=DenseBoxes(),
)
FINAL = replace(DETECT, name="ultralytics_final", head=FinalRows())
TRANSPOSED = replace(DETECT, name="ultralytics_transposed", head=DenseBoxes(layout="channels_last"))
_RTDETR_ROWS = FinalRows(boxes="centers", normalized=True, clip=False)
RTDETR = Recipe(name="ultralytics_rtdetr", resize=Stretch(size=(640, 640)), head=_RTDETR_ROWS)
NAMED = {recipe.name: recipe for recipe in (DETECT, FINAL, TRANSPOSED, RTDETR)}


def task_of(model: Subject) -> str | None:
    """The task as Ultralytics names it, or None for another maker's model."""
    metadata = model.info.metadata
    if {"libreyolo_version", "model_family"} & metadata.keys():
        return None
    if metadata.get("author") == "Ultralytics" or {"task", "stride", "imgsz"} <= metadata.keys():
        return metadata.get("task", "detect")
    return None


def size_of(model: Subject) -> Size:
    size = model.literal("imgsz", 640, Sides)
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def box_head(model: Subject, extra: int = 0) -> BoxHead:
    """The head for this export's boxes, when each has `extra` further columns."""
    if is_rtdetr(model):
        return _rtdetr_head(model, extra)
    return FinalRows(extra=extra) if is_final(model, extra) else DenseBoxes(extra=extra)


def _rtdetr_head(model: Subject, extra: int) -> BoxHead:
    if "head" in model.info.metadata or _is_final_table(model):
        return replace(_RTDETR_ROWS, extra=extra)
    # Older releases give every class's score, and keep each query's best.
    return DenseBoxes(
        layout="channels_last", normalized=True, candidates="best", nms=False, clip=False
    )


def _is_final_table(model: Subject) -> bool:
    table = output_table(model)
    return table is not None and table.is_final


def is_final(model: Subject, extra: int = 0) -> bool:
    """Whether the export has chosen its boxes, by NMS or with an NMS-free head."""
    if model.literal("end2end", kind=bool) or _has_nms(model):
        return True
    if "end2end" in model.info.metadata:
        return False
    # Older releases do not say. Raw outputs have an anchor a column; final ones a box a row.
    extra = extra or int(task_of(model) == "obb")
    shape = _first_shape(model)
    return shape[2:] == (6 + extra,) and shape[1] != 4 + len(model.names or ()) + extra


def _has_nms(model: Subject) -> bool:
    return bool(model.literal("args", {}, dict).get("nms"))


def is_rtdetr(model: Subject) -> bool:
    metadata = model.info.metadata
    # Older releases name the model only in "Ultralytics rtdetr-l model trained on ...".
    named = metadata.get("head") or metadata.get("description", "").partition(" model")[0]
    return "rtdetr" in named.lower().replace("-", "")


def _first_shape(model: Subject) -> tuple[int | None, ...]:
    """Of the first output that is a table."""
    declared = [spec.shape for spec in model.info.outputs if spec.shape and all(spec.shape)]
    known = declared and len(declared) == len(model.info.outputs)
    shapes: list[tuple[int | None, ...]] = [*(declared if known else model.output_shapes)]
    return next((shape for shape in shapes if len(shape) == 3), ())


def base_recipe(model: Subject) -> Recipe:
    """The detector's recipe at this model's size and channels, for a task to adapt."""
    return replace(
        DETECT,
        resize=replace(Stretch() if is_rtdetr(model) else DETECT.resize, size=size_of(model)),
        pixels=Pixels(order="gray" if model.literal("channels") == 1 else "rgb"),
        # Its NMS is traced once for each image of the exported batch. Others would get no boxes.
        max_batch=model.literal("batch", 1, Count) if _has_nms(model) else None,
    )


def reason(model: Subject) -> str:
    return f"the metadata is Ultralytics', for the task {task_of(model)}"


def from_metadata(model: Subject) -> list[Match]:
    if task_of(model) != "detect":
        return []
    # EfficientNMS is often appended to an export, which keeps its metadata.
    head = efficient_nms.box_head(model) if len(model.info.outputs) == 4 else None
    return [Match(replace(base_recipe(model), head=head or box_head(model)), reason(model))]


def from_signature(model: Subject) -> list[Match]:
    table = output_table(model)
    if table is None:
        return []
    if table.is_final:
        recipe = _final_recipe(table)
        reason = "it gives a box, a score and a class a row"
    elif table.are_scores(slice(4, None)) and _is_raw_table(table):
        recipe = DETECT if table.channels_first else TRANSPOSED
        recipe = replace(recipe, head=replace(recipe.head, normalized=not table.in_pixels))
        reason = "it gives a box's center and size, and class scores, for each anchor"
    else:
        return []
    geometry = "stretched" if recipe is RTDETR else "padded on both sides"
    assumed = f"Ultralytics' preprocessing is assumed: RGB, 0-1, {geometry}."
    return [Match(recipe, reason, (assumed,), shows_family=recipe.name != FINAL.name)]


def _final_recipe(table: OutputTable) -> Recipe:
    normalized = bool(0 < abs(table.rows[:, :4]).max() < 2)
    if normalized and not table.may_be_corners:
        return RTDETR
    head = FinalRows(boxes="centers" if table.are_centers else "corners", normalized=normalized)
    return replace(FINAL, head=head)


def _is_raw_table(table: OutputTable) -> bool:
    if table.per_cell != 1 or table.are_offsets or table.has_dummy_objectness:
        return False
    if table.may_be_corners and table.name != "output0":
        return False
    if table.channels_first:
        return True
    # Row by row it looks like YOLOX, whose output has that name, and whose COCO head is 85 wide.
    like_yolox = table.width == 5 + 80 or (table.name == "output" and table.width != 4 + 80)
    return bool(table.strides) and not like_yolox
