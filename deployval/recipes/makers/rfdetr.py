"""RF-DETR's own exports: boxes, masks and keypoints."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.heads.keypoints import GroupedKeypoints
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.maker_settings import Means, Stds
from deployval.recipes.makers import hugging_face
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.serialization import names_by_id
from deployval.recipes.subject import Match, Subject

_BOXES = QueryBoxes(logits_output="labels", boxes_output="dets", top_k=300, clip=True)
RFDETR = Recipe(name="rfdetr", resize=Stretch(filter="pil-bilinear"), pixels=IMAGENET, head=_BOXES)
SEGMENT = replace(
    RFDETR, name="rfdetr_segment", task="segment", head=RowMasks(boxes=_BOXES, masks_output=2)
)
NAMED = {recipe.name: recipe for recipe in (RFDETR, SEGMENT)}

_KEY = "rfdetr_inference"
_ASSUMED = ("RF-DETR's preprocessing is assumed: stretched, RGB, with ImageNet's mean.",)


class _Recorded(Struct):
    """What newer exports say of themselves."""

    task: str = ""
    means: Means | None = None
    stds: Stds | None = None
    class_id_to_name: dict[Any, Any] = {}
    num_select: int = 0
    num_keypoints_per_class: tuple[int, ...] = ()
    trace_alpha: float = 0.2


def from_metadata(model: Subject) -> list[Match]:
    recorded = model.literal(_KEY, _Recorded(), _Recorded)
    boxes = replace(_BOXES, top_k=recorded.num_select or _BOXES.top_k)
    names = names_by_id(recorded.class_id_to_name, f"The metadata {_KEY!r}")
    if recorded.task == "detect":
        recipe = replace(RFDETR, head=boxes)
    elif recorded.task == "segment":
        recipe = replace(SEGMENT, head=RowMasks(boxes=boxes))
    elif recorded.task == "keypoints" and recorded.num_keypoints_per_class:
        head = GroupedKeypoints(
            boxes=boxes,
            counts=recorded.num_keypoints_per_class,
            uncertainty_power=recorded.trace_alpha,
            bounded=recorded.trace_alpha > 0,
        )
        recipe = replace(RFDETR, name="rfdetr_pose", task="pose", head=head)
        names = names[head.unused : len(head.counts)]
    else:
        return []
    pixels = hugging_face.normalized(recorded.means, recorded.stds)
    return [Match(replace(recipe, pixels=pixels, names=names or None), "the metadata is RF-DETR's")]


def from_signature(model: Subject) -> list[Match]:
    names = set(model.output_names)
    if names == {"dets", "labels"} and model.output_ranks == [3, 3]:
        return [Match(RFDETR, "it gives dets and labels, as RF-DETR does", _ASSUMED)]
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
    queries = model.dry_run[third].shape[1] if model.dry_run else _BOXES.top_k
    head = RowMasks(boxes=replace(_BOXES, top_k=queries), masks_output=third)
    reason = "it gives dets, labels and masks, as RF-DETR does"
    return [Match(replace(SEGMENT, head=head), reason, _ASSUMED)]
