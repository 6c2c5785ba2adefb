"""timm's classifiers, and classifiers that say nothing of themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.feed import fixed_batch
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.maker_settings import Means, Stds, typed
from deployval.recipes.makers import hugging_face, libreyolo, ultralytics
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop, Filter, Side
from deployval.recipes.serialization import names_by_id
from deployval.recipes.subject import Match, Subject

_CROP = CenterCrop(size=(224, 224), crop_pct=0.875, filter="pil-bicubic")
TIMM = Recipe(name="timm", task="classify", resize=_CROP, pixels=IMAGENET, head=Classifier())
IMAGENET_CLASSIFIER = replace(
    TIMM, name="imagenet_classifier", resize=replace(_CROP, filter="pil-bilinear")
)
NAMED = {recipe.name: recipe for recipe in (TIMM, IMAGENET_CLASSIFIER)}

_FITS: dict[str, Any] = {"squash": "both", "border": "long"}
_KINDS: dict[str, Any] = {
    "input_size": tuple[int, Side, Side],
    "mean": Means,
    "std": Stds,
    "crop_pct": float,
    "crop_mode": str,
    "interpolation": str,
}


def pillow_filter(name: str) -> Filter:
    for filter in get_args(Filter):
        if filter == f"pil-{name.lower()}":
            return filter
    raise RecipeError(f"The model asks for the interpolation {name!r}, which Pillow lacks.")


def classifier_head(model: Subject) -> Classifier:
    """For an export that may or may not end in a softmax."""
    scores = next(iter(model.dry_run.values()), np.zeros(1))[:1].astype(np.float64)
    # The tolerance is for a softmax that was quantized.
    is_softmax = scores.min() >= 0 and abs(scores.sum() - 1) < 0.05
    return Classifier(values="probabilities" if is_softmax else "logits")


def from_metadata(model: Subject) -> list[Match]:
    config = model.hub_config if _may_be_classifier(model) else {}
    # Older files hold the settings at the top.
    settings = config.get("pretrained_cfg") or config
    if (
        "architecture" not in config
        or not isinstance(settings, dict)
        or not settings.get("input_size")
    ):
        return []
    settings = typed(settings, _KINDS, "config.json")
    if config.get("num_classes") == 0:
        raise RecipeError(
            f"This {config['architecture']} has no classifier (num_classes is 0), so it gives "
            "features, which cannot be scored."
        )
    labels = config.get("label_names") or settings.get("label_names")
    names = names_by_id(labels, "label_names in config.json") if labels else None
    recipe = replace(_configured(settings), names=names or hugging_face.names_of(model))
    if model.info.outputs:
        recipe = replace(recipe, head=classifier_head(model))
    return [Match(recipe, f"its config.json is timm's, for {config['architecture']}")]


def _may_be_classifier(model: Subject) -> bool:
    """A config.json that happens to lie nearby does not outrank the model's own metadata."""
    ranks = [len(spec.shape) for spec in model.info.outputs if spec.shape is not None]
    return not (libreyolo.task_of(model) or ultralytics.task_of(model)) and ranks in ([], [2])


def _configured(settings: Mapping[str, Any]) -> Recipe:
    _, height, width = settings["input_size"]
    pixels = hugging_face.normalized(settings.get("mean"), settings.get("std"))
    resize = CenterCrop(
        size=(height, width),
        crop_pct=settings.get("crop_pct") or _CROP.crop_pct,
        filter=pillow_filter(settings.get("interpolation") or "bicubic"),
    )
    if fit := _FITS.get(settings.get("crop_mode", "")):
        red, green, blue = (round(255 * mean) for mean in pixels.mean)
        resize = replace(resize, fit=fit, fill=(red, green, blue) if fit == "long" else 0)
    return replace(TIMM, resize=resize, pixels=pixels)


def from_signature(model: Subject) -> list[Match]:
    if len(model.info.inputs) != 1 or not _may_be_classifier(model):
        return []
    shapes = model.output_shapes
    images = fixed_batch(model.info.inputs) or 1
    if len(shapes) != 1 or shapes[0][:-1] != (images,) or shapes[0][1] < 2:
        return []
    is_timms = (*model.input_names, *model.output_names) == ("input0", "output0")
    recipe = TIMM if is_timms and model.info.outputs else IMAGENET_CLASSIFIER
    pixels = IMAGENET if (model.pixels.channels, model.pixels.divisor) == (3, 255) else model.pixels
    scaling = "ImageNet's mean and std" if pixels.std == IMAGENET.std else "no mean or std"
    assumption = (
        f"The model does not say how it is fed, so the usual is assumed: {pixels.order.upper()}, a "
        f"{recipe.resize.filter} resize, a center crop of {_CROP.crop_pct}, and {scaling}. Put its "
        "config.json (and preprocessor_config.json) beside it, or pass --crop-pct or --recipe."
    )
    recipe = replace(recipe, pixels=pixels, head=classifier_head(model))
    return [Match(recipe, "it gives one row of scores for an image", (assumption,))]
