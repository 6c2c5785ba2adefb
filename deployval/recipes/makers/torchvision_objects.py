"""torchvision's Mask R-CNN and Keypoint R-CNN."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.head import Head
from deployval.recipes.heads.keypoints import Keypoints
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.makers import torchvision
from deployval.recipes.subject import Match, Subject

_TASK_BY_RANKS = {(1, 1, 2, 4): "segment", (1, 1, 2, 2, 3): "pose"}
_ASSUMED = (
    "The model is taken to resize and normalize by itself, and is fed RGB as 0-1. Unless it shows "
    "how many classes it has, its labels are taken for COCO's category ids."
)


def from_metadata(model: Subject) -> list[Match]:
    metadata = model.info.metadata
    return _matches(model, ()) if metadata.get("author") == "torchvision" else []


def from_signature(model: Subject) -> list[Match]:
    return _matches(model, (_ASSUMED,))


def _matches(model: Subject, assumptions: tuple[str, ...]) -> list[Match]:
    task = _TASK_BY_RANKS.get(tuple(sorted(model.output_ranks)))
    boxes = torchvision.box_head(model) if task else None
    if not task or boxes is None:
        return []
    ranks = dict(zip(model.output_names, model.output_ranks, strict=True))
    by_rank = {rank: name for name, rank in ranks.items() if name != boxes.boxes_output}
    head: Head
    if task == "segment":
        head = RowMasks(boxes=boxes, masks_output=by_rank[4], values="probabilities")
    else:
        head = Keypoints(
            boxes=boxes,
            keypoints_output=by_rank[3],
            confidence_output=by_rank[2],
            confidence="logit",
            clip=False,
        )
    recipe = replace(torchvision.TORCHVISION, name=f"torchvision_{task}", task=task, head=head)
    return [Match(recipe, "its outputs are those of torchvision's R-CNN", assumptions)]
