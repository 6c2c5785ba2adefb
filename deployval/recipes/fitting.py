"""Fit a recipe to a model's input, and to the size and crop that were asked for."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import OptionError
from deployval.recipes.feed import fixed_size, image_input
from deployval.recipes.resize import CenterCrop
from deployval.recipes.subject import Match, Subject

_CROP_RANGE = (0.1, 2)


def for_input_type(match: Match, subject: Subject) -> Match:
    """For a recipe that was not asked for: gray, uint8, or in another layout than its family's."""
    pixels, spec = match.recipe.pixels, image_input(subject.info.inputs)
    if spec.shape and spec.shape[-3] in (1, 3):
        pixels = replace(pixels, layout="nchw")
    if subject.pixels.order == "gray":
        pixels = replace(pixels, order="gray")
    whole = replace(pixels, divisor=1, mean=(0, 0, 0), std=(1, 1, 1))
    if spec.dtype != "uint8" or pixels == whole:
        return match.changed(replace(match.recipe, pixels=pixels))
    note = "The input is uint8, so the model is taken to scale its pixels by itself."
    return match.changed(replace(match.recipe, pixels=whole), note)


def for_layout(match: Match, subject: Subject) -> Match:
    if subject.pixels.layout == "nchw":  # which is also what an unknown shape gives
        return match
    return match.changed(replace(match.recipe, pixels=replace(match.recipe.pixels, layout="nhwc")))


def sized(match: Match, subject: Subject, asked: Size | None) -> Match:
    recipe = match.recipe
    fixed = fixed_size(subject.info.inputs, recipe.pixels.layout)
    if not fixed:
        return match.changed(replace(recipe, resize=recipe.resize.at(asked))) if asked else match
    if asked and fixed != asked:
        raise OptionError(
            f"imgsz is {asked[0]}x{asked[1]}, but the model takes only {fixed[0]}x{fixed[1]}. "
            "Leave imgsz out, or export the model at that size."
        )
    resize = recipe.resize.fixed_at(fixed, masked="pixel_mask" in subject.input_names)
    note = (
        f"The export takes only {fixed[0]}x{fixed[1]}, so images are fitted to that by "
        f"{resize.__struct_config__.tag}. Its maker lets the size follow each image."
    )
    notes = () if type(resize) is type(recipe.resize) else (note,)
    return match.changed(replace(recipe, resize=resize), *notes)


def cropped(match: Match, asked: float | None) -> Match:
    recipe, (least, most) = match.recipe, _CROP_RANGE
    if not isinstance(recipe.resize, CenterCrop):
        if asked is not None:
            raise OptionError(f"crop_pct is given, but the recipe {recipe.name!r} does not crop.")
        return match
    share = recipe.resize.crop_pct if asked is None else asked
    if not least <= share <= most:
        raise OptionError(
            f"crop_pct is {share:g}, but is a share from {least} to {most}, such as 0.875."
        )
    return match.changed(replace(recipe, resize=replace(recipe.resize, crop_pct=share)))
