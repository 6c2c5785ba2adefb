"""Choose a model's recipe, and fit it to the model's input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace as replace_match
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import OptionError, RecipeError, nearest_hint
from deployval.core.plugins import modules_of
from deployval.recipes.feed import fixed_size
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import CenterCrop
from deployval.recipes.serialization import read_recipe, recipe_from_data
from deployval.recipes.subject import Match, Subject
from deployval_engines.protocol import Engine

_MAKERS = "deployval.recipes.makers"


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
        match = _recognize(subject, fallback)
    else:
        match = Match(resolve_recipe(given), "it was asked for")
    match = _sized(match, subject, size)
    recipe = match.recipe
    if crop_pct is not None:
        if not isinstance(recipe.resize, CenterCrop):
            raise OptionError(f"crop_pct is given, but the recipe {recipe.name!r} does not crop.")
        recipe = replace(recipe, resize=replace(recipe.resize, crop_pct=crop_pct))
    return replace_match(match, recipe=replace(recipe, names=recipe.names or subject.names))


def named_recipes() -> dict[str, Recipe]:
    tables = (getattr(maker, "NAMED", {}) for maker in modules_of(_MAKERS))
    return {name: recipe for table in tables for name, recipe in table.items()}


def resolve_recipe(given: Any) -> Recipe:
    if isinstance(given, Recipe):
        return given
    if isinstance(given, Mapping):
        return recipe_from_data(given, "The recipe")
    named = named_recipes()
    if str(given).lower() in named:
        return named[str(given).lower()]
    if Path(str(given)).is_file():
        return read_recipe(Path(str(given)))
    raise RecipeError(
        f"The recipe {str(given)!r} is neither a file nor a known name "
        f"({', '.join(sorted(named))}).{nearest_hint(str(given), named)}"
    )


def _recognize(subject: Subject, fallback: Recipe | None) -> Match:
    matches = _ask_makers("from_metadata", subject)
    if not matches and fallback is not None:
        return Match(fallback, "the model has no metadata, so it takes the reference's recipe")
    matches = matches or _ask_makers("from_signature", subject)
    if len(matches) == 1:
        return matches[0]
    if matches:
        fitting = "; ".join(f"{match.recipe.name} ({match.reason})" for match in matches)
        raise RecipeError(f"These recipes fit equally: {fitting}. Choose one with --recipe.")
    inputs, outputs = (
        ", ".join(f"{spec.name} {spec.shape}" for spec in specs)
        for specs in (subject.info.inputs, subject.info.outputs)
    )
    raise RecipeError(
        f"No recipe is known for a model with inputs {inputs} and outputs {outputs}. Pass "
        f"--recipe with a YAML file or one of: {', '.join(sorted(named_recipes()))}."
    )


def _ask_makers(question: str, subject: Subject) -> list[Match]:
    askable = (getattr(maker, question, None) for maker in modules_of(_MAKERS))
    return [match for ask in askable if ask for match in ask(subject)]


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
    if fixed and recipe.resize.varies and not resize.varies:
        assumptions += (
            f"The export takes only {fixed[0]}x{fixed[1]}, so images are fitted to that by "
            f"{resize.__struct_config__.tag}. Its maker lets the size follow each image.",
        )
    return Match(replace(recipe, resize=resize), match.reason, assumptions)
