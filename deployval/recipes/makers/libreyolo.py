"""LibreYOLO's detectors, and what its other tasks share with them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import RecipeError
from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.heads.final_boxes import BoxLists, FinalRows
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.maker_settings import Sides
from deployval.recipes.output_table import output_table
from deployval.recipes.pixels import IMAGENET, IMAGENET_BGR, Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import (
    CenterWarp,
    Letterbox,
    Original,
    Resize,
    ShortSide,
    Side,
    Stretch,
)
from deployval.recipes.subject import Match, Subject

T = TypeVar("T")

_RGB = Pixels()
_CORNER = Letterbox(anchor="top-left", rounding="floor", undo="ratio", prefit="floor")
_TWICE = Stretch(prefit="floor")
_PILLOW = Stretch(filter="pil-bilinear")
_SHORT_SIDE = ShortSide(size=(800, 800), filter="float-linear", rounding="floor", pad_to=32)

_COLUMNS = DenseBoxes(boxes="corners", clip_before_nms=True)
_ROWS = replace(_COLUMNS, layout="channels_last")
_PYRAMID = replace(_ROWS, max_candidates=1000, cap_each=(8, 16, 32, 64, 128))
_QUERIES = QueryBoxes()
_SPARSE_QUERIES = QueryBoxes(top_k=300, coco_80="before")

_TABLE: dict[str, tuple[Resize, Pixels, BoxHead]] = {
    "yolo9 yolo9_p2 yolo7": (_CORNER, _RGB, _COLUMNS),
    "yolo9_e2e": (_CORNER, _RGB, replace(_COLUMNS, nms=False)),
    "yolo2 yolo3 yolo4": (replace(_CORNER, fill=128), _RGB, _COLUMNS),
    "yolo1": (_TWICE, _RGB, _COLUMNS),
    "yolox": (
        _CORNER,
        Pixels(order="bgr", divisor=1),
        replace(_ROWS, boxes="centers", objectness=True, candidates="best"),
    ),
    "rtmdet": (_CORNER, IMAGENET_BGR, replace(_ROWS, cap_each=(8, 16, 32))),
    "picodet": (Stretch(), IMAGENET, replace(_PYRAMID, cap_each=(8, 16, 32, 64))),
    "ppyoloe": (Stretch(), IMAGENET, replace(_ROWS, scores_output=1, max_candidates=1024)),
    "yolonas": (
        Letterbox(filter="pil-bilinear", longest=636, undo="ratio"),
        _RGB,
        replace(_ROWS, scores_output=1, candidates="best", max_candidates=1000),
    ),
    "dfine deim rtdetr rtdetrv4": (_TWICE, _RGB, _QUERIES),
    "rtdetrv2": (_PILLOW, _RGB, _QUERIES),
    "deimv2 tinyformer gtr": (_PILLOW, IMAGENET, _QUERIES),
    "ec": (_TWICE, IMAGENET, _QUERIES),
    "lwdetr deformable_detr dinodetr": (_PILLOW, IMAGENET, _SPARSE_QUERIES),
    "detr": (_PILLOW, IMAGENET, QueryBoxes(activation="softmax", coco_80="before")),
    "rfdetr": (
        Stretch(filter="float-linear"),
        IMAGENET,
        QueryBoxes(logits_output="labels", boxes_output="dets", coco_80="after", clip=True),
    ),
    "faster_rcnn mask_rcnn": (Original(), _RGB, BoxLists()),
    "retinanet": (_SHORT_SIDE, IMAGENET, _PYRAMID),
    "fcos": (_SHORT_SIDE, IMAGENET, replace(_PYRAMID, skip=1, top_k=100)),
    "ssd": (
        Stretch(filter="float-linear"),
        Pixels(mean=(0.48235, 0.45882, 0.40784), std=(1 / 255, 1 / 255, 1 / 255)),
        replace(_COLUMNS, max_candidates=400, cap_each="class", top_k=200),
    ),
    "efficientdet": (
        replace(_CORNER, filter="pil-bilinear", fill=(124, 116, 104), prefit=None),
        IMAGENET,
        FinalRows(nms=True),
    ),
    "centernet": (
        CenterWarp(),
        Pixels(order="bgr", mean=(0.408, 0.447, 0.470), std=(0.289, 0.274, 0.278)),
        FinalRows(clip=False),
    ),
}
FAMILIES = {
    family: Recipe(name=f"libreyolo_{family}", resize=resize, pixels=pixels, head=head)
    for families, (resize, pixels, head) in _TABLE.items()
    for family in families.split()
}
YOLO9 = replace(FAMILIES["yolo9"], name="yolo9", resize=replace(_CORNER, size=(640, 640)))
_YOLO9_NMS = replace(YOLO9, name="yolo9_nms", head=FinalRows())
_CENTERED = replace(
    _YOLO9_NMS, name="yolo9_nms_centered", resize=replace(YOLO9.resize, anchor="center")
)
NAMED = {recipe.name: recipe for recipe in (YOLO9, _YOLO9_NMS, _CENTERED, *FAMILIES.values())}

_DEIMV2_WITHOUT_MEAN = ("atto", "femto", "pico", "n")
_WHY_NOT = {
    "hrnet": "it reads one person's crop, so it needs a detector in front of it",
    "dekr": "its heatmaps have no decoder here",
}


def task_of(model: Subject) -> str | None:
    """The task as LibreYOLO names it, or None for another maker's model."""
    metadata = model.info.metadata
    if {"libreyolo_version", "model_family"} & metadata.keys():
        return metadata.get("task", "detect")
    return None


def family_of(model: Subject) -> str:
    return model.info.metadata.get("model_family", "")


def size_of(model: Subject) -> Size:
    side = model.literal("imgsz", 640, Sides)
    sides = side if isinstance(side, list) else [side]
    return model.literal("imgsz_h", sides[0], Side), model.literal("imgsz_w", sides[-1], Side)


def scale_of(model: Subject) -> str:
    """The family's member, such as n or s."""
    return model.info.metadata.get("size", model.info.metadata.get("model_size", ""))


def for_family(model: Subject, choices: Mapping[str, T]) -> T:
    family = family_of(model)
    if family not in choices:
        why = _WHY_NOT.get(family) or (
            f"{', '.join(sorted(choices))} are" if choices else "none is"
        )
        raise RecipeError(
            f"LibreYOLO's family {family!r} is not supported for the task {task_of(model)} "
            f"({why}). Describe the model in a YAML file, and pass --recipe."
        )
    return choices[family]


def reason(model: Subject) -> str:
    return f"the metadata is LibreYOLO's, for {family_of(model)} and the task {task_of(model)}"


def base_recipe(model: Subject) -> Recipe:
    """The resize, pixels and box head of the family's detector, for a task to adapt."""
    family, metadata = family_of(model), model.info.metadata
    recipe, size = for_family(model, FAMILIES), scale_of(model)
    if metadata.get("deepstream") == "true" or "input_profile" in metadata:
        made_for = "event histograms" if "input_profile" in metadata else "DeepStream"
        raise RecipeError(
            f"This export of LibreYOLO's {family} is made for {made_for}, which is not supported. "
            "Validate a plain export."
        )
    resize, pixels, head = recipe.resize, recipe.pixels, recipe.head
    if not isinstance(resize, Original):
        resize = resize.at(size_of(model))
    if metadata.get("letterbox_pad") == "center" and isinstance(resize, Letterbox):
        resize = replace(resize, anchor="center")
    if family == "deimv2" and size in _DEIMV2_WITHOUT_MEAN:
        pixels = _RGB
    if family == "lwdetr" and size == "t":
        head = replace(head, top_k=100)
    if metadata.get("nms", "").lower() == "true":
        head = replace(head, output="raw") if "raw" in model.output_names else FinalRows()
    return replace(recipe, resize=resize, pixels=pixels, head=head)


def from_metadata(model: Subject) -> list[Match]:
    if task_of(model) != "detect":
        return []
    recipe = base_recipe(model)
    if getattr(recipe.head, "output", None) != "raw":
        return [Match(recipe, reason(model))]
    centered = model.info.metadata.get("letterbox_pad") == "center"
    note = (
        "As in LibreYOLO, the raw output is scored, and not the rows that the model's own NMS "
        f"chose. To score those, pass --recipe yolo9_nms{'_centered' * centered}."
    )
    return [Match(recipe, reason(model), (note,))]


def from_signature(model: Subject) -> list[Match]:
    table = output_table(model)
    if not (table and table.channels_first and table.may_be_corners and table.in_pixels):
        return []
    if not table.are_scores(slice(4, None)):
        return []
    assumed = "LibreYOLO's yolo9 is assumed: RGB, 0-1, padded right and below, with NMS."
    return [Match(YOLO9, "it gives a box's corners and class scores for each anchor", (assumed,))]
