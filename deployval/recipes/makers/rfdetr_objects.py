"""RF-DETR's own exports for masks and keypoints."""

from __future__ import annotations

from typing import cast

from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.head import BoxHead
from deployval.recipes.heads.keypoints import GroupedKeypoints
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.makers import dfine
from deployval.recipes.recipe import Recipe
from deployval.recipes.subject import Match, Subject

_KEY = "rfdetr_inference"


def _segmenter(detector: Recipe, masks_output: str | int = 2, **boxes: int) -> Recipe:
    head = RowMasks(boxes=replace(cast(BoxHead, detector.head), **boxes), masks_output=masks_output)
    return replace(detector, name="rfdetr_segment", task="segment", head=head)


NAMED = {"rfdetr_segment": _segmenter(dfine.RFDETR)}


def from_metadata(model: Subject) -> list[Match]:
    recorded = {} if "deployval_recipe" in model.info.metadata else model.literal(_KEY, {})
    if recorded.get("task") == "segment":
        return [Match(_segmenter(dfine.rfdetr_recipe(model), "masks"), "the metadata is RF-DETR's")]
    if recorded.get("task") != "keypoints":
        return []
    detector = dfine.rfdetr_recipe(model)
    head = GroupedKeypoints(
        boxes=cast(BoxHead, detector.head),
        counts=tuple(recorded["num_keypoints_per_class"]),
        uncertainty_power=recorded["trace_alpha"],
        bounded=recorded["trace_alpha"] > 0,
    )
    names = detector.names and detector.names[head.unused : len(head.counts)]
    recipe = replace(detector, name="rfdetr_pose", task="pose", head=head, names=names)
    return [Match(recipe, "the metadata is RF-DETR's")]


def from_signature(model: Subject) -> list[Match]:
    names = set(model.output_names)
    if not {"dets", "labels"} < names or sorted(model.output_ranks) != [3, 3, 4]:
        return []
    (third,) = names - {"dets", "labels"}
    if third == "keypoints":
        raise RecipeError(
            f"This is RF-DETR's keypoint model, without the metadata {_KEY!r} that says which "
            "keypoints each class has. Export it again, or pass a recipe with the head "
            "grouped_keypoints."
        )
    # Each size of RF-DETR keeps as many masks as it has queries.
    queries = model.dry_run[third].shape[1] if model.dry_run else 300
    assumed = ("RF-DETR's preprocessing is assumed: stretched, RGB, with ImageNet's mean.",)
    recipe = _segmenter(dfine.RFDETR, third, top_k=queries)
    return [Match(recipe, "it gives dets, labels and masks, as RF-DETR does", assumed)]
