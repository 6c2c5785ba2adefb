"""The classic YOLOv5, and YOLOv7, which kept its outputs."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.output_table import output_table
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox, Side
from deployval.recipes.subject import Match, Subject

YOLOV5 = Recipe(
    name="yolov5",
    resize=Letterbox(size=(640, 640), filter="cv-auto", rounding="ceil"),
    head=DenseBoxes(layout="channels_last", objectness=True),
)
YOLOV7 = replace(YOLOV5, name="yolov7", resize=replace(YOLOV5.resize, rounding="floor"))
YOLOV7_NMS = replace(YOLOV7, name="yolov7_nms", head=FinalRows(columns="image_box_class_score"))
NAMED = {recipe.name: recipe for recipe in (YOLOV5, YOLOV7, YOLOV7_NMS)}

_ASSUMED = ("YOLOv5's and v7's preprocessing is assumed: RGB, 0-1, padded on both sides.",)


def is_classic(model: Subject) -> bool:
    """Whether the metadata is the classic YOLOv5's, for any task."""
    return model.info.metadata.keys() - {"shape"} == {"stride", "names"}


def classic_match(model: Subject, recipe: Recipe, reason: str) -> Match:
    """Only its TorchScript export records the size, as the shape that it was traced at."""
    if shape := model.literal("shape", kind=tuple[int, int, Side, Side]):
        return Match(replace(recipe, resize=recipe.resize.at(shape[2:])), reason)
    return Match(recipe, reason, model.size_assumptions(recipe))


def from_metadata(model: Subject) -> list[Match]:
    if not is_classic(model) or model.output_ranks != [3]:
        return []
    shape = model.info.outputs[0].shape if model.info.outputs else None
    if shape and shape[-1] not in (None, 5 + len(model.names or ())):
        return []  # another layout under the same two keys
    return [classic_match(model, YOLOV5, "the metadata is the classic YOLOv5's")]


def from_signature(model: Subject) -> list[Match]:
    ranks = model.output_ranks
    if len(ranks) >= 2 and set(ranks) == {5}:
        raise RecipeError(
            "The model gives YOLOv5's or v7's raw maps, whose anchors are not in the file. Export "
            "it with --grid, or decode it with your own function (deployval.recipes.functions)."
        )
    if ranks == [2] and _has_nms_rows(model):
        return [Match(YOLOV7_NMS, "its rows are those of YOLOv7's end-to-end export", _ASSUMED)]
    table = output_table(model)
    if not table or table.channels_first or table.per_cell != 3 or table.width < 6:
        return []
    if table.is_final or not table.are_scores(slice(4, None)):
        return []
    recipe = YOLOV7 if table.name == "output" else YOLOV5
    head = replace(recipe.head, normalized=not table.in_pixels)
    if recipe is YOLOV7 and table.width == 6:  # with one class, it trains only the objectness
        head = replace(head, objectness=False, extra=1)
    return [Match(replace(recipe, head=head), "it gives three boxes for each cell", _ASSUMED)]


def _has_nms_rows(model: Subject) -> bool:
    rows = next(iter(model.dry_run.values()), None)
    if rows is None or rows.shape[1:] != (7,):
        return False
    return not (rows[:, [0, 5]] % 1).any() and (not len(rows) or rows[:, 1:5].max() > 1)
