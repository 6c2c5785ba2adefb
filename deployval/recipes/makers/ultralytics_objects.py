"""Ultralytics' models for masks, keypoints, oriented boxes and classes."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.head import Head
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.heads.dense_boxes import DenseBoxes
from deployval.recipes.heads.final_boxes import FinalRows
from deployval.recipes.heads.keypoints import Keypoints
from deployval.recipes.heads.masks import PrototypeMasks
from deployval.recipes.heads.rotated_boxes import RotatedBoxes
from deployval.recipes.makers import ultralytics
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop
from deployval.recipes.subject import Match, Subject

_RAW_HEADS: dict[str, Head] = {
    "segment": PrototypeMasks(boxes=DenseBoxes(extra=32)),
    "pose": Keypoints(boxes=DenseBoxes(extra=17 * 3)),
    "obb": RotatedBoxes(boxes=DenseBoxes(extra=1, nms=False), nms="probiou"),
}
_CLASSIFY = Recipe(
    name="ultralytics_classify",
    task="classify",
    resize=CenterCrop(size=(224, 224), filter="pil-bilinear"),
    head=Classifier(values="probabilities"),
)
NAMED = {
    **{
        f"ultralytics_{task}": replace(
            ultralytics.DETECT, name=f"ultralytics_{task}", task=task, head=head
        )
        for task, head in _RAW_HEADS.items()
    },
    _CLASSIFY.name: _CLASSIFY,
}


def from_metadata(model: Subject) -> list[Match]:
    task = ultralytics.task_of(model)
    if task not in _HEADS:
        return []
    recipe = ultralytics.base_recipe(model)
    if task == _CLASSIFY.task:
        recipe = replace(recipe, resize=replace(_CLASSIFY.resize, size=recipe.resize.size))
    recipe = replace(recipe, name=f"ultralytics_{task}", task=task, head=_HEADS[task](model))
    return [Match(recipe, ultralytics.reason(model))]


def _masks(model: Subject) -> Head:
    declared = [spec.shape or () for spec in model.info.outputs]
    known = [shape for shape in declared if len(shape) == 4 and shape[1]]
    shapes = declared if known else list(model.output_shapes)
    ranks = [len(shape) for shape in shapes]
    if 4 not in ranks:
        raise model.dry_run_error or RecipeError(
            f"A segmentation model has an output of mask prototypes, but this one gives {shapes}."
        )
    place = ranks.index(4)
    boxes = ultralytics.box_head(model, extra=shapes[place][1] or 0)
    # TensorRT may list the outputs in another order.
    return PrototypeMasks(boxes=replace(boxes, output=int(place == 0)), prototypes_output=place)


def _keypoints(model: Subject) -> Head:
    shape = model.literal("kpt_shape")
    if not isinstance(shape, (list, tuple)) or len(shape) != 2 or shape[1] not in (2, 3):
        raise RecipeError(
            f"The model's metadata 'kpt_shape' must be a count and 2 or 3, but is {shape!r}. "
            "Export it again, or pass --recipe."
        )
    return Keypoints(boxes=ultralytics.box_head(model, extra=shape[0] * shape[1]), values=shape[1])


def _angles(model: Subject) -> Head:
    if ultralytics.is_final(model):
        return RotatedBoxes(boxes=FinalRows(boxes="centers", extra=1))
    return _RAW_HEADS["obb"]


_HEADS: dict[str, Callable[[Subject], Head]] = {
    "segment": _masks,
    "pose": _keypoints,
    "obb": _angles,
    "classify": lambda model: _CLASSIFY.head,
}
