"""LibreYOLO's models for masks, keypoints, oriented boxes and classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from deployval.recipes.head import BoxHead
from deployval.recipes.heads.keypoints import GroupedKeypoints, Keypoints, QueryKeypoints
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.heads.rotated_boxes import RotatedBoxes
from deployval.recipes.maker_settings import Means, Stds
from deployval.recipes.makers import hugging_face, libreyolo, timm
from deployval.recipes.pixels import Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop, Letterbox, Resize, Stretch
from deployval.recipes.subject import Match, Subject

_CORNER = Letterbox(anchor="top-left", filter="pil-bilinear", undo="ratio")
_RFDETR_MASK_COUNTS = {"n": 100, "s": 100, "m": 200, "l": 200}


def from_metadata(model: Subject) -> list[Match]:
    task, family = libreyolo.task_of(model), libreyolo.family_of(model)
    if task == "classify":
        recipe = _classifier(model)
    elif task in _ADAPTERS:
        adapters = {
            name: adapt for names, adapt in _ADAPTERS[task].items() for name in names.split()
        }
        recipe = libreyolo.for_family(model, adapters)(libreyolo.base_recipe(model), model)
    else:
        return []
    named = replace(recipe, name=f"libreyolo_{family}_{task}", task=task)
    return [Match(named, libreyolo.reason(model))]


def _boxes(detector: Recipe, **changes: object) -> BoxHead:
    return replace(cast(BoxHead, detector.head), **changes)


def _dfine_masks(detector: Recipe, model: Subject) -> Recipe:
    boxes = _boxes(detector, clip=True)
    head = RowMasks(boxes=boxes, masks_output="pred_masks", values="probabilities", crop="box")
    return replace(detector, head=head)


def _query_masks(detector: Recipe, model: Subject) -> Recipe:
    return replace(detector, head=RowMasks(boxes=_boxes(detector), masks_output="pred_masks"))


def _rfdetr_masks(detector: Recipe, model: Subject) -> Recipe:
    boxes = _boxes(detector, top_k=_RFDETR_MASK_COUNTS.get(libreyolo.scale_of(model)))
    return replace(detector, head=RowMasks(boxes=boxes))


def _rcnn_masks(detector: Recipe, model: Subject) -> Recipe:
    return replace(detector, head=RowMasks(boxes=_boxes(detector), values="probabilities"))


def _pose_resize(model: Subject) -> Resize:
    """LibreYOLO validates pose as it predicts, which is with antialiasing."""
    return Stretch(size=libreyolo.size_of(model), filter="pil-bilinear")


def _query_keypoints(detector: Recipe, model: Subject) -> Recipe:
    return replace(detector, resize=_pose_resize(model), head=QueryKeypoints(keypoints_output=1))


def _rfdetr_keypoints(detector: Recipe, model: Subject) -> Recipe:
    boxes = _boxes(detector, top_k=100 if libreyolo.scale_of(model) == "x" else None, coco_80=None)
    detector = replace(detector, resize=_pose_resize(model))
    if counts := model.literal("num_keypoints_per_class", kind=list[int]):
        count = model.literal("num_keypoints", 0, int)
        grouped = GroupedKeypoints(boxes=boxes, counts=tuple(counts), count=count)
        return replace(detector, head=grouped)
    head = Keypoints(
        boxes=boxes, keypoints_output="keypoints", confidence="logit", normalized=True, clip=False
    )
    return replace(detector, head=head)


def _yolonas_keypoints(detector: Recipe, model: Subject) -> Recipe:
    resize = replace(_CORNER, size=libreyolo.size_of(model), longest=640, fill=127)
    head = Keypoints(
        boxes=_boxes(detector), keypoints_output=2, values=2, confidence_output=3, clip=False
    )
    return replace(detector, resize=resize, pixels=Pixels(order="bgr"), head=head)


def _query_angles(detector: Recipe, model: Subject) -> Recipe:
    resize = replace(_CORNER, size=libreyolo.size_of(model), fill=0)
    head = RotatedBoxes(boxes=_boxes(detector), angle_unit="half_turns")
    return replace(detector, resize=resize, head=head)


def _rfdetr_angles(detector: Recipe, model: Subject) -> Recipe:
    head = RotatedBoxes(boxes=_boxes(detector), angle_output="angles", undo="corners")
    return replace(detector, head=head)


def _yolonas_angles(detector: Recipe, model: Subject) -> Recipe:
    resize = replace(_CORNER, size=libreyolo.size_of(model), longest=1024, filter="cv-linear")
    boxes = _boxes(detector, boxes="centers", nms=False, clip_before_nms=False)
    head = RotatedBoxes(boxes=boxes, angle_output=0, nms="exact", clip_centers=True)
    return replace(detector, resize=resize, pixels=Pixels(order="bgr"), head=head)


_ADAPTERS: dict[str, dict[str, Callable[[Recipe, Subject], Recipe]]] = {
    "segment": {
        "dfine": _dfine_masks,
        "ec gtr": _query_masks,
        "rfdetr": _rfdetr_masks,
        "mask_rcnn": _rcnn_masks,
    },
    "pose": {
        "ec gtr": _query_keypoints,
        "rfdetr": _rfdetr_keypoints,
        "yolonas": _yolonas_keypoints,
    },
    "obb": {"rtdetrv2 gtr": _query_angles, "rfdetr": _rfdetr_angles, "yolonas": _yolonas_angles},
}


def _classifier(model: Subject) -> Recipe:
    metadata, size = model.info.metadata, libreyolo.size_of(model)
    filter = timm.pillow_filter(metadata.get("interpolation") or "bilinear")
    crop_pct = model.literal("crop_pct", 0.875, float)
    resize: Resize = CenterCrop(size=size, filter=filter, crop_pct=crop_pct)
    if metadata.get("resize_mode") == "stretch":
        resize = Stretch(size=size, filter=filter)
    mean, std = model.literal("norm_mean", kind=Means), model.literal("norm_std", kind=Stds)
    return replace(timm.TIMM, resize=resize, pixels=hugging_face.normalized(mean, std))
