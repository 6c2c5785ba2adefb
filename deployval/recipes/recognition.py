"""Choose a model's recipe, and fit it to the model's input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import OptionError, RecipeError
from deployval.core.limits import Limits
from deployval.recipes.baked import baked_threshold_notes
from deployval.recipes.catalog import added_makers, named_recipe, named_recipes, own_makers
from deployval.recipes.feed import fixed_batch, fixed_size, image_input
from deployval.recipes.head import BoxHead
from deployval.recipes.output_table import output_table
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop
from deployval.recipes.serialization import read_recipe, recipe_from_data
from deployval.recipes.subject import Match, Subject
from deployval_engines.protocol import Engine

__all__ = ["choose_recipe", "named_recipes", "resolve_recipe"]

_INHERITED = "the model has no metadata, so it takes the reference's recipe"


def choose_recipe(
    engine: Engine,
    given: Any = None,
    *,
    size: Size | None = None,
    crop_pct: float | None = None,
    fallback: Recipe | None = None,
) -> Match:
    """`given` is a name, a YAML file, a mapping or a Recipe.

    `fallback` serves a model without metadata, as a reference's recipe does for its export.
    """
    subject = Subject(engine, size)
    if given is None:
        match = _for_input_type(_recognize(subject, fallback), subject)
    else:
        match = Match(resolve_recipe(given), "it was asked for")
    match = _sized(_for_layout(match, subject), subject, size)
    recipe = match.recipe
    if crop_pct is not None:
        if not isinstance(recipe.resize, CenterCrop):
            raise OptionError(f"crop_pct is given, but the recipe {recipe.name!r} does not crop.")
        recipe = replace(recipe, resize=replace(recipe.resize, crop_pct=crop_pct))
    recipe = replace(recipe, names=recipe.names or subject.names)
    return Match(
        recipe, match.reason, match.assumptions + baked_threshold_notes(subject, recipe.head)
    )


def resolve_recipe(given: Any) -> Recipe:
    if isinstance(given, Recipe):
        return given
    if isinstance(given, Mapping):
        return recipe_from_data(given, "The recipe")
    path = Path(str(given)).expanduser()
    return read_recipe(path) if path.is_file() else named_recipe(str(given))


def _recognize(subject: Subject, fallback: Recipe | None) -> Match:
    try:
        matches = _ask(own_makers(), "from_metadata", subject)
    except RecipeError:  # a family that we refuse may be another package's
        if not (matches := _ask(added_makers(), "from_metadata", subject)):
            raise
    if not matches:
        added = added_makers()
        matches = _ask(added, "from_metadata", subject)
        if not matches and fallback is not None:
            return _inherit(subject, fallback)
        matches = matches or _ask(added, "from_signature", subject)
    return _only(matches or _ask(own_makers(), "from_signature", subject), subject)


def _ask(makers: Iterable[Any], question: str, subject: Subject) -> list[Match]:
    askable = (getattr(maker, question, None) for maker in makers)
    return [match for ask in askable if ask for match in ask(subject)]


def _only(matches: list[Match], subject: Subject) -> Match:
    if len(matches) == 1:
        return matches[0]
    if matches:
        fitting = "; ".join(f"{match.recipe.name} ({match.reason})" for match in matches)
        raise RecipeError(f"These recipes fit equally: {fitting}. Choose one with --recipe.")
    inputs = ", ".join(f"{spec.name} {list(spec.shape or ())}" for spec in subject.info.inputs)
    outputs = ", ".join(f"{name} {list(output.shape)}" for name, output in subject.dry_run.items())
    found = f"outputs {outputs}." if outputs else f"whose dry run failed: {subject.dry_run_error}"
    raise RecipeError(
        f"No recipe is known for a model with inputs {inputs} and {found} Pass --recipe with a "
        f"YAML file or one of: {', '.join(sorted(named_recipes()))}."
    )


def _inherit(subject: Subject, reference: Recipe) -> Match:
    """An export may have renamed its outputs or gained NMS; or it may be another model."""
    if _can_read(reference, subject):
        return Match(reference, _INHERITED)
    own = _only(_ask(own_makers(), "from_signature", subject), subject)
    if own.shows_family and own.recipe.name != reference.name:
        return own
    recipe = replace(reference, head=own.recipe.head)
    return Match(recipe, f"{_INHERITED}, with the head of {own.recipe.name}, as {own.reason}")


def _can_read(recipe: Recipe, subject: Subject) -> bool:
    head, size = recipe.head, subject.dry_size
    if not isinstance(head, BoxHead) or not subject.dry_run:
        return True
    try:
        outputs = head.split(subject.dry_run, fixed_batch(subject.info.inputs) or 1)[0]
        head.find(outputs, Placement.of(size, size, size), Limits())
        count = head.class_count(outputs)
    except RecipeError:
        return False
    table = output_table(subject)
    if table and table.is_final:
        return count is None
    if table and table.are_offsets != bool(getattr(head, "strides", table.are_offsets)):
        return False
    return not (count and recipe.names) or abs(count - len(recipe.names)) <= 1


def _for_input_type(match: Match, subject: Subject) -> Match:
    pixels, spec = match.recipe.pixels, image_input(subject.info.inputs)
    if subject.pixels.order == "gray":
        pixels = replace(pixels, order="gray")
    whole = replace(pixels, divisor=1, mean=(0, 0, 0), std=(1, 1, 1))
    if spec.dtype != "uint8" or pixels == whole:
        return Match(replace(match.recipe, pixels=pixels), match.reason, match.assumptions)
    note = "The input is uint8, so the model is taken to scale its pixels by itself."
    return Match(replace(match.recipe, pixels=whole), match.reason, (*match.assumptions, note))


def _for_layout(match: Match, subject: Subject) -> Match:
    if subject.pixels.layout == "nchw":  # which is also what an unknown shape gives
        return match
    recipe = replace(match.recipe, pixels=replace(match.recipe.pixels, layout="nhwc"))
    return Match(recipe, match.reason, match.assumptions)


def _sized(match: Match, subject: Subject, asked: Size | None) -> Match:
    recipe, assumptions = match.recipe, match.assumptions
    fixed, resize = fixed_size(subject.info.inputs, recipe.pixels.layout), recipe.resize
    if fixed and asked and fixed != asked:
        raise OptionError(
            f"imgsz is {asked[0]}x{asked[1]}, but the model takes only {fixed[0]}x{fixed[1]}. "
            "Leave imgsz out, or export the model at that size."
        )
    if fixed:
        resize = resize.fixed_at(fixed, masked="pixel_mask" in subject.input_names)
    elif asked:
        resize = resize.at(asked)
    if fixed and type(resize) is not type(recipe.resize):
        assumptions += (
            f"The export takes only {fixed[0]}x{fixed[1]}, so images are fitted to that by "
            f"{resize.__struct_config__.tag}. Its maker lets the size follow each image.",
        )
    return Match(replace(recipe, resize=resize), match.reason, assumptions)
