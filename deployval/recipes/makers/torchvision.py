"""torchvision's detectors, which resize, normalize and suppress by themselves."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.coco_names import COCO_91
from deployval.recipes.heads.final_boxes import BoxLists
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Original
from deployval.recipes.subject import Match, Subject

TORCHVISION = Recipe(name="torchvision", resize=Original(), head=BoxLists(classes=len(COCO_91)))
NAMED = {"torchvision": TORCHVISION}


def box_head(model: Subject) -> BoxLists | None:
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
    if metadata.get("author") != "torchvision" or metadata.get("task") != "detect":
        return []
    return [Match(replace(TORCHVISION, head=box_head(model)), "the model is torchvision's")]


def from_signature(model: Subject) -> list[Match]:
    head = box_head(model) if sorted(model.output_ranks) == [1, 1, 2] else None
    if head is None:
        return []
    assumed = ["The model is taken to resize and normalize by itself, and is fed RGB as 0-1."]
    if not _class_count(model):
        assumed.append("Its labels are taken for COCO's category ids; if not, pass class_map.")
    reason = "it gives boxes, labels and scores for one image, as torchvision's detectors do"
    return [Match(replace(TORCHVISION, head=head), reason, tuple(assumed))]


def _class_count(model: Subject) -> int | None:
    """With the background. An R-CNN's export keeps the name of its classifier's bias."""
    constants = model.graph.constants if model.graph else {}
    biases = (bias for name, bias in constants.items() if name.endswith(".cls_score.bias"))
    return model.literal("num_classes") or next((bias.shape[0] for bias in biases), None)
