"""torchvision's detectors, Mask R-CNN and Keypoint R-CNN, which resize and suppress inside."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.coco_names import COCO_91
from deployval.recipes.head import Head
from deployval.recipes.heads.dense_boxes import Count
from deployval.recipes.heads.final_boxes import BoxLists
from deployval.recipes.heads.keypoints import Keypoints
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Original
from deployval.recipes.subject import Match, Subject

TORCHVISION = Recipe(name="torchvision", resize=Original(), head=BoxLists(classes=len(COCO_91)))
NAMED = {"torchvision": TORCHVISION}

_TASK_BY_RANKS = {(1, 1, 2): "detect", (1, 1, 2, 4): "segment", (1, 1, 2, 2, 3): "pose"}


def _box_head(model: Subject) -> BoxLists | None:
    """Exports number their outputs, in an order that varies, so shape and type tell them apart."""
    if model.info.metadata.get("author") == "torchvision":
        head = BoxLists()
    else:
        roles: dict[tuple[tuple[int, ...], bool], str] = {}
        for name, output in model.dry_run.items():
            roles.setdefault((output.shape[1:], output.dtype.kind == "f"), name)
        boxes, scores, labels = (roles.get(r) for r in (((4,), True), ((), True), ((), False)))
        if not (boxes and scores and labels):
            return None
        head = BoxLists(boxes_output=boxes, scores_output=scores, classes_output=labels)
    count = _class_count(model) or len(COCO_91)
    # Id 0 is the background. COCO's ids leave it free; a custom model's classes start at 1.
    first = int(count != len(COCO_91))
    return replace(head, classes=count - first, first_class=first)


def from_metadata(model: Subject) -> list[Match]:
    metadata = model.info.metadata
    if metadata.get("author") != "torchvision":
        return []
    recipe = _recipe(model, metadata.get("task"))
    return [Match(recipe, "the model is torchvision's")] if recipe else []


def from_signature(model: Subject) -> list[Match]:
    recipe = _recipe(model, _TASK_BY_RANKS.get(tuple(sorted(model.output_ranks))))
    if recipe is None:
        return []
    assumed = ["The model is taken to resize and normalize by itself, and is fed RGB as 0-1."]
    if not _class_count(model):
        assumed.append("Its labels are taken for COCO's category ids; if not, pass class_map.")
    reason = "it gives boxes, labels and scores for one image, as torchvision's detectors do"
    return [Match(recipe, reason, tuple(assumed))]


def _recipe(model: Subject, task: str | None) -> Recipe | None:
    boxes = _box_head(model) if task in _TASK_BY_RANKS.values() else None
    if not task or boxes is None:
        return None
    if task == "detect":
        return replace(TORCHVISION, head=boxes)
    ranks = zip(model.output_names, model.output_ranks, strict=True)
    by_rank = {rank: name for name, rank in ranks if name != boxes.boxes_output}
    head: Head
    if task == "segment" and 4 in by_rank:
        head = RowMasks(boxes=boxes, masks_output=by_rank[4], values="probabilities")
    elif task == "pose" and {2, 3} <= by_rank.keys():
        head = Keypoints(
            boxes=boxes,
            keypoints_output=by_rank[3],
            confidence_output=by_rank[2],
            confidence="logit",
            clip=False,
        )
    else:
        return None
    return replace(TORCHVISION, name=f"torchvision_{task}", task=task, head=head)


def _class_count(model: Subject) -> int | None:
    """With the background. An R-CNN's export keeps the name of its classifier's bias."""
    constants = model.graph.constants if model.graph else {}
    biases = (bias for name, bias in constants.items() if name.endswith(".cls_score.bias"))
    return model.literal("num_classes", kind=Count) or next(
        (bias.shape[0] for bias in biases), None
    )
