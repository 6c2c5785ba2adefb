"""Any detector that ends in TensorRT's EfficientNMS: a count, boxes, scores and classes."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.final_boxes import BoxLists
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Letterbox
from deployval.recipes.subject import Match, Subject

EFFICIENT_NMS = Recipe(
    name="efficient_nms",
    resize=Letterbox(size=(640, 640), rounding="ceil"),
    head=BoxLists(count_output=0, boxes_output=1, scores_output=2, classes_output=3),
)
NAMED = {"efficient_nms": EFFICIENT_NMS}

_ASSUMED = (
    "The outputs do not show how the detector is fed. YOLO's way is assumed: RGB, 0-1, padded on "
    "both sides.",
)


def box_head(model: Subject) -> BoxLists | None:
    """The outputs' names and order vary, so they are told apart by shape and type."""
    if sorted(model.output_ranks) not in ([2, 2, 2, 3], [1, 2, 2, 3]):
        return None
    outputs = model.dry_run
    boxes = [name for name, out in outputs.items() if out.ndim == 3 and out.shape[2] == 4]
    if not boxes:
        return None
    lists = [name for name, out in outputs.items() if out.shape == outputs[boxes[0]].shape[:2]]
    counts = [name for name, out in outputs.items() if out.size == len(out) and name not in lists]
    if len(lists) != 2 or len(counts) != 1:
        return None
    scores, classes = sorted(
        lists, key=lambda name: (outputs[name].dtype.kind != "f", "score" not in name.lower())
    )
    return BoxLists(
        count_output=counts[0], boxes_output=boxes[0], scores_output=scores, classes_output=classes
    )


def from_signature(model: Subject) -> list[Match]:
    # TensorFlow's detectors give the same four, with a float count and y before x.
    head = box_head(model)
    if head is None or model.dry_run[str(head.count_output)].dtype.kind == "f":
        return []
    reason = "it gives a count, boxes, scores and classes"
    return [Match(replace(EFFICIENT_NMS, head=head), reason, _ASSUMED, shows_family=False)]
