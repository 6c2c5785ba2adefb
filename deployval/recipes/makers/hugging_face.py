"""Transformers' detectors, and the reading of preprocessor_config.json that all tasks share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.coco_names import COCO_91
from deployval.core.errors import RecipeError
from deployval.recipes.heads.dense_boxes import Count
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.maker_settings import typed
from deployval.recipes.pixels import IMAGENET, Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Filter, Letterbox, Original, Resize, ShortSide, Stretch
from deployval.recipes.serialization import names_by_id
from deployval.recipes.subject import Match, Subject

# By Pillow's numbers.
_FILTERS: tuple[Filter, ...] = (
    *("pil-nearest", "pil-lanczos", "pil-bilinear", "pil-bicubic", "pil-box", "pil-hamming"),
)
_SIGMOID = QueryBoxes(logits_output=0, boxes_output=1, relative_to="image")
_SOFTMAX = replace(_SIGMOID, activation="softmax")

DETR = Recipe(
    name="detr",
    resize=ShortSide(size=(800, 800), filter="pil-bilinear"),
    pixels=IMAGENET,
    head=_SOFTMAX,
)
_DEFORMABLE = replace(DETR, name="hf_deformable_detr", head=replace(_SIGMOID, top_k=100))
_RT_DETR = Recipe(
    name="hf_rt_detr", resize=Stretch(size=(640, 640), filter="pil-bilinear"), head=_SIGMOID
)
_UNPADDED = ("rt_detr", "rt_detr_v2", "d_fine", "deimv2")  # do_pad is off by default
_BY_MODEL_TYPE = {
    **dict.fromkeys(("detr", "table-transformer"), DETR),
    "yolos": replace(DETR, resize=ShortSide(size=(800, 800), filter="pil-bilinear", multiple=16)),
    **dict.fromkeys(("conditional_detr", "deformable_detr", "dab-detr"), _DEFORMABLE),
    **dict.fromkeys(_UNPADDED, _RT_DETR),
    "lw_detr": replace(_RT_DETR, pixels=IMAGENET, head=_DEFORMABLE.head),
    "rf_detr": replace(_RT_DETR, resize=Stretch(filter="float-linear"), pixels=IMAGENET),
}
NAMED = {recipe.name: recipe for recipe in (DETR, _DEFORMABLE, _RT_DETR)}


def names_of(model: Subject) -> tuple[str, ...] | None:
    labels = model.hub_config.get("id2label")
    return names_by_id(labels, "id2label in config.json") if labels else None


def sides_of(size: Any) -> Size:
    if isinstance(size, Mapping):
        size = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    sides = size if isinstance(size, (list, tuple)) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise RecipeError(f"The model's settings give {size!r}, where a size is expected.")
    return sides[0], sides[1]


def filter_of(settings: Mapping[str, Any], default: Filter = "pil-bilinear") -> Filter:
    number = settings.get("resample", -1)
    return _FILTERS[number] if number in range(len(_FILTERS)) else default


def pixels_of(settings: Mapping[str, Any], default: Pixels = IMAGENET) -> Pixels:
    """The flags decide: a file may list a mean that it does not use."""
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    pixels = Pixels(divisor=round(1 / factor, 6))
    if not settings.get("do_normalize", default.std != pixels.std):
        return pixels
    usual = IMAGENET if default == Pixels() else default
    stated = normalized(settings.get("image_mean"), settings.get("image_std"), usual)
    return replace(stated, divisor=pixels.divisor)


def normalized(mean: Any, std: Any, usual: Pixels = IMAGENET) -> Pixels:
    """Each is one number for all channels, a list, or None for the usual."""
    mean, std = usual.mean if mean is None else mean, usual.std if std is None else std
    return Pixels(mean=_per_channel(mean), std=_per_channel(std))


def _per_channel(value: Any) -> tuple[float, float, float]:
    first, second, third = (
        (list(value) * 3)[:3] if isinstance(value, (list, tuple)) else [value] * 3
    )
    return first, second, third


def from_metadata(model: Subject) -> list[Match]:
    if "pixel_values" not in model.input_names:
        return []
    config = model.hub_config
    architecture = str(config.get("architectures") or "")
    if not config or not ("ForObjectDetection" in architecture or _has_boxes_only(model)):
        return []
    model_type = str(config.get("model_type", ""))
    if model_type not in _BY_MODEL_TYPE:
        raise RecipeError(
            f"The Hugging Face model type {model_type!r} is not supported "
            f"({', '.join(_BY_MODEL_TYPE)} are). Describe it in a YAML file, and pass --recipe."
        )
    usual, settings = _BY_MODEL_TYPE[model_type], model.hub_preprocessor
    resize = _resize(settings, usual.resize)
    pad_size = settings.get("do_pad", model_type not in _UNPADDED) and settings.get("pad_size")
    if pad_size:
        resize = _padded(resize, sides_of(pad_size))
    no_file = f"There is no preprocessor_config.json; the defaults of {model_type} are assumed."
    assumptions = () if settings else (no_file,)
    head = usual.head
    if config.get("use_focal_loss") is False:
        head = _SOFTMAX
    elif head == _SIGMOID:
        stated = typed(config, {"num_queries": Count}, "config.json")
        head = replace(_SIGMOID, top_k=stated.get("num_queries"))
    # Transformers trains on boxes that are shares of `pad_size`. And a model with no mask cannot
    # tell the padding from the image.
    if pad_size or (isinstance(resize, Letterbox) and "pixel_mask" not in model.input_names):
        head = replace(head, relative_to="canvas")
    if _has_boxes_only(model) and model.output_names[:2] != ("logits", "pred_boxes"):
        head = replace(head, logits_output="logits", boxes_output="pred_boxes")
    pixels = pixels_of(settings, usual.pixels)
    recipe = Recipe(name=model_type, resize=resize, pixels=pixels, head=head, names=names_of(model))
    return [Match(recipe, f"its config.json names the model type {model_type}", assumptions)]


def from_signature(model: Subject) -> list[Match]:
    """Logits and boxes. Only COCO's 91 ids and a last "no object" tell the families apart."""
    names = model.output_names
    if names[:2] not in (("logits", "pred_boxes"), ("pred_logits", "pred_boxes")):
        return []
    if any("mask" in name or "keypoint" in name for name in names):
        return []
    shapes = model.output_shapes
    if len(shapes) < 2 or shapes[1][2:] != (4,) or shapes[0][:2] != shapes[1][:2]:
        return []
    if shapes[0][2] == len(COCO_91) + 1:
        assumed = ("DETR's preprocessing is assumed: short side 800, RGB, with ImageNet's mean.",)
        return [Match(DETR, 'it scores COCO\'s 91 ids and "no object" for each query', assumed)]
    return [
        Match(DETR, "if the logits go through a softmax"),
        Match(_DEFORMABLE, "if through a sigmoid, and images keep their shape and lose a mean"),
        Match(_RT_DETR, "if through a sigmoid, and images are stretched and only scaled to 0-1"),
    ]


def _has_boxes_only(model: Subject) -> bool:
    declared = {spec.name for spec in model.info.outputs}
    return {"logits", "pred_boxes"} <= declared and "pred_masks" not in declared


def _resize(settings: Mapping[str, Any], usual: Resize) -> Resize:
    if not settings.get("do_resize", True):
        return Original()
    filter = filter_of(settings) if usual.filter.startswith("pil") else usual.filter
    size = settings.get("size")
    if not size:
        return replace(usual, filter=filter)
    if isinstance(size, int):  # the older form
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size", 1333)}
    edges = size if isinstance(size, Mapping) else {}
    if side := edges.get("shortest_edge") or edges.get("longest_edge"):
        rule = usual if isinstance(usual, ShortSide) else ShortSide()
        return replace(rule, size=(side, side), longest=edges.get("longest_edge"), filter=filter)
    if not edges.get("max_height"):
        return Stretch(size=sides_of(size), filter=filter)
    room = sides_of([edges["max_height"], edges.get("max_width")])
    return Letterbox(size=room, filter=filter, anchor="top-left", fill=None, rounding="floor")


def _padded(resize: Resize, canvas: Size) -> Resize:
    if isinstance(resize, ShortSide) and min(canvas) == max(canvas) >= (resize.longest or math.inf):
        return replace(resize, pad_to=canvas[0])
    if not resize.varies and resize.size == canvas:
        return resize
    if isinstance(resize, Letterbox) and min(resize.canvas) == max(resize.canvas) <= min(canvas):
        return replace(resize, size=canvas, longest=resize.canvas[0])
    raise RecipeError(
        f"preprocessor_config.json pads images to {canvas[0]}x{canvas[1]} after a resize with "
        "which that is not supported. Describe the model in a YAML file, and pass --recipe."
    )
