"""The classic YOLOv5's segmentation models, and Ultralytics' without their metadata."""

from __future__ import annotations

from typing import cast

from msgspec.structs import replace

from deployval.recipes.head import BoxHead
from deployval.recipes.heads.dense_boxes import anchor_counts
from deployval.recipes.heads.masks import PrototypeMasks
from deployval.recipes.makers import ultralytics, yolov5
from deployval.recipes.recipe import Recipe
from deployval.recipes.subject import Match, Subject


def _with_masks(detector: Recipe, weights: int = 32, prototypes: int = 1) -> Recipe:
    boxes = replace(cast(BoxHead, detector.head), extra=weights, output=1 - prototypes)
    head = PrototypeMasks(boxes=boxes, prototypes_output=prototypes)
    return replace(detector, name=f"{detector.name}_segment", task="segment", head=head)


NAMED = {"yolov5_segment": _with_masks(yolov5.YOLOV5)}


def from_metadata(model: Subject) -> list[Match]:
    if yolov5.is_classic(model) and (recipe := _with_prototypes(model)):
        reason = "the metadata is the classic YOLOv5's, and it gives mask prototypes"
        return [yolov5.classic_match(model, recipe, reason)]
    return []


def from_signature(model: Subject) -> list[Match]:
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
        return _with_masks(ultralytics.DETECT, weights, place)
    if first % 3 == 0 and first // 3 in counts and last > 5 + weights:
        return _with_masks(yolov5.YOLOV5, weights, place)
    return None
