"""Transformers' classifiers. Each kind of image processor reads its settings in its own way."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from deployval.core.errors import RecipeError
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.makers import hugging_face, timm
from deployval.recipes.pixels import IMAGENET, Pixels
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop, Resize, Stretch
from deployval.recipes.subject import Match, Subject

_HALVES = Pixels(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
_CLIP = Pixels(mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711))
_CROPPED = dict(size=224, crop_size=224, do_center_crop=True)

# By processor: what a single number for `size` means, and the settings that a file may leave out.
_PROCESSORS: dict[str, tuple[str, Pixels, dict[str, Any]]] = {
    "vit": ("square", _HALVES, dict(size=224, resample=2)),
    "siglip": ("square", _HALVES, dict(size=224)),
    "beit": ("square", _HALVES, dict(size=224, crop_size=224)),
    "deit": ("square", _HALVES, {**_CROPPED, "size": 256}),
    "efficientnet": ("square", _HALVES, dict(size=346, crop_size=289, include_top=True)),
    "convnext": ("short", _HALVES, dict(size=384, crop_pct=0.875)),
    "levit": ("short", IMAGENET, _CROPPED),
    "poolformer": ("short", IMAGENET, {**_CROPPED, "crop_pct": 0.9}),
    "bit": ("short", _CLIP, _CROPPED),
    "clip": ("short", _CLIP, _CROPPED),
    "mobilenetv1": ("short", _HALVES, {**_CROPPED, "size": 256, "resample": 2}),
    "mobilenetv2": ("short", _HALVES, {**_CROPPED, "size": 256, "resample": 2}),
    "mobilevit": ("short", Pixels(), {**_CROPPED, "crop_size": 256, "do_flip_channel_order": True}),
}
_PROCESSOR_OF = {
    **dict.fromkeys(("resnet", "regnet", "cvt", "convnextv2"), "convnext"),
    **dict.fromkeys(("swin", "swinv2", "vitmsn", "dinat", "ijepa", "swiftformer"), "vit"),
    **dict.fromkeys(("dinov2", "dinov2withregisters", "focalnet", "hiera"), "bit"),
    "data2vecvision": "beit",
    "mobilevitv2": "mobilevit",
}


def from_metadata(model: Subject) -> list[Match]:
    if "pixel_values" not in model.input_names:
        return []
    config = model.hub_config
    if "ForImageClassification" not in str(config.get("architectures")) or "architecture" in config:
        return []
    model_type, stated = str(config.get("model_type", "")), model.hub_preprocessor
    processor = _processor(stated, model_type)
    form, usual, defaults = _PROCESSORS[processor]
    settings = {**defaults, **stated}
    assumptions: tuple[str, ...] = ()
    if not stated:
        settings |= _usual_sizes(settings, config)
        usual = IMAGENET if processor == "convnext" else usual
        assumptions = (
            f"There is no preprocessor_config.json, so what is usual for {model_type} is assumed: "
            f"the mean {list(usual.mean)} and the std {list(usual.std)}. Put that file beside it.",
        )
    recipe = Recipe(
        name=model_type,
        task="classify",
        resize=_resize(processor, form, settings),
        pixels=_pixels(settings, usual),
        head=timm.classifier_head(model) if model.info.outputs else Classifier(),
        names=hugging_face.names_of(model),
    )
    return [
        Match(recipe, f"its config.json names a classifier of the type {model_type}", assumptions)
    ]


def _processor(stated: Mapping[str, Any], model_type: str) -> str:
    named = stated.get("image_processor_type") or stated.get("feature_extractor_type") or model_type
    key = re.sub(r"(imageprocessor|featureextractor)(fast|pil)?$|[_-]", "", named.lower())
    key = _PROCESSOR_OF.get(key, key)
    if key not in _PROCESSORS:
        raise RecipeError(
            f"The image processor of {named!r} is not supported (those of {', '.join(_PROCESSORS)} "
            "are). Describe the model in a YAML file, and pass --recipe."
        )
    return key


def _usual_sizes(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    side = hugging_face.sides_of(config.get("image_size") or 224)[0]
    if not defaults.get("do_center_crop"):
        return {"size": side}
    return {"size": side * defaults["size"] // defaults["crop_size"], "crop_size": side}


def _resize(processor: str, form: str, settings: Mapping[str, Any]) -> Resize:
    filter, stated = hugging_face.filter_of(settings, "pil-bicubic"), settings["size"]
    size = hugging_face.sides_of(stated)
    short = bool(stated.get("shortest_edge")) if isinstance(stated, Mapping) else form == "short"
    crop = (
        hugging_face.sides_of(settings.get("crop_size")) if settings.get("do_center_crop") else None
    )
    scaled = size[0]
    if processor == "convnext":
        short, crop = (True, size) if size[0] < 384 else (False, None)
    if processor in ("convnext", "poolformer") and crop:
        short, scaled = True, int(size[0] / settings["crop_pct"])
    elif processor == "levit" and short:
        scaled = int(256 / 224 * size[0])
    if not settings.get("do_resize", True) or (short and not crop):
        raise RecipeError(
            "preprocessor_config.json brings images to no one size, which is not supported for "
            "a classifier. Describe the model in a YAML file, and pass --recipe."
        )
    if not crop:
        return Stretch(size=size, filter=filter)
    # Just below the true share, so that dividing by it gives the resized side again.
    share = int(crop[0] / scaled * 1e6) / 1e6
    if int(crop[0] / share) < scaled:  # as 224 / 0.56 is
        share -= 1e-6
    fit: Any = "short" if short else "both"
    return CenterCrop(size=crop, crop_pct=share, filter=filter, fit=fit, offset="floor")


def _pixels(settings: Mapping[str, Any], usual: Pixels) -> Pixels:
    pixels = hugging_face.pixels_of(settings, usual)
    if settings.get("rescale_offset"):
        pixels = replace(pixels, mean=tuple(mean + 1 for mean in pixels.mean))
    if settings.get("include_top"):  # divides by the std once more
        again = hugging_face.pixels_of({**settings, "do_normalize": True}, usual).std
        pixels = replace(pixels, std=tuple(a * b for a, b in zip(pixels.std, again, strict=True)))
    flipped = settings.get("do_flip_channels", settings.get("do_flip_channel_order"))
    return replace(pixels, order="bgr") if flipped else pixels
