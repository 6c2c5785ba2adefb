"""The segmentation models of pydfine, and YOLO's without their metadata."""

from __future__ import annotations

from typing import Any, cast

from msgspec.structs import replace

from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import anchor_counts
from deployval.recipes.heads.masks import PrototypeMasks, RowMasks
from deployval.recipes.makers import dfine, ultralytics, yolov5
from deployval.recipes.recipe import Recipe
from deployval.recipes.subject import Match, Subject


def _with_masks(detector: Recipe, kind: Any, boxes: dict[str, Any], **settings: Any) -> Recipe:
    head = kind(boxes=replace(cast(BoxHead, detector.head), **boxes), **settings)
    return replace(detector, name=f"{detector.name}_segment", task="segment", head=head)


def _dfine(classes: int | None = None) -> Recipe:
    settings = dict(values="probabilities", crop="rounded_box")
    return _with_masks(dfine.DFINE, RowMasks, {"classes": classes}, **settings)


def _yolo(detector: Recipe, weights: int = 32, prototypes: int = 1) -> Recipe:
    boxes = {"extra": weights, "output": 1 - prototypes}
    return _with_masks(detector, PrototypeMasks, boxes, prototypes_output=prototypes)


NAMED = {recipe.name: recipe for recipe in (_dfine(), _yolo(yolov5.YOLOV5))}


def from_metadata(model: Subject) -> list[Match]:
    metadata = model.info.metadata
    if metadata.get("author") == "pydfine" and metadata.get("task") == "segment":
        return [Match(_dfine(model.literal("num_classes")), "the model is pydfine's")]
    if yolov5.is_classic(model) and (recipe := _with_prototypes(model)):
        return [Match(recipe, "the metadata is the classic YOLOv5's, and it gives mask prototypes")]
    return []


def from_signature(model: Subject) -> list[Match]:
    names = set(model.output_names)
    if "orig_target_sizes" in model.input_names and names == {"labels", "boxes", "scores", "masks"}:
        return [Match(_dfine(), "it takes orig_target_sizes and gives masks, as pydfine's do")]
    if recipe := _with_prototypes(model):
        assumed = ("YOLO's preprocessing is assumed: RGB, 0-1, padded on both sides.",)
        return [Match(recipe, "it gives a row for each anchor, and mask prototypes", assumed)]
    return []


def _with_prototypes(model: Subject) -> Recipe | None:
    if sorted(model.output_ranks) != [3, 4] or not model.dry_run:
        return None
    place = model.output_ranks.index(4)
    weights, (_, first, last) = model.output_shapes[place][1], model.output_shapes[1 - place]
    counts = anchor_counts(model.dry_size)
    if last in counts and first > 4 + weights:
        return _yolo(ultralytics.DETECT, weights, place)
    if first % 3 == 0 and first // 3 in counts and last > 5 + weights:
        return _yolo(yolov5.YOLOV5, weights, place)
    return None
