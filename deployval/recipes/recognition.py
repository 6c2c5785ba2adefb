"""Choose a model's recipe, by its metadata, its reference's or its outputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from deployval.core.arrays import Size
from deployval.core.errors import RecipeError
from deployval.core.limits import Limits
from deployval.recipes.baked import baked_threshold_notes
from deployval.recipes.catalog import added_makers, named_recipe, named_recipes, own_makers
from deployval.recipes.feed import fixed_batch
from deployval.recipes.fitting import cropped, for_input_type, for_layout, sized
from deployval.recipes.head import BoxHead
from deployval.recipes.makers import embedded
from deployval.recipes.output_table import output_table
from deployval.recipes.placement import Placement
from deployval.recipes.recipe import Recipe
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
        match = for_input_type(_recognize(subject, fallback), subject)
    else:
        match = Match(resolve_recipe(given), "it was asked for")
    match = cropped(sized(for_layout(match, subject), subject, size), crop_pct)
    recipe = replace(match.recipe, names=match.recipe.names or subject.names)
    return match.changed(recipe, *baked_threshold_notes(subject, recipe.head))


def resolve_recipe(given: Any) -> Recipe:
    if isinstance(given, Recipe):
        return given
    if isinstance(given, Mapping):
        return recipe_from_data(given, "The recipe")
    # Unlike Path's methods, these do not raise for a text that can be no file's name.
    path = os.path.expanduser(str(given))  # noqa: PTH111
    return read_recipe(path) if os.path.isfile(path) else named_recipe(str(given))  # noqa: PTH113


def _recognize(subject: Subject, fallback: Recipe | None) -> Match:
    if carried := embedded.from_metadata(subject):
        return carried[0]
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
    return _only(matches, subject) if matches else _guess(subject)


def _guess(subject: Subject) -> Match:
    match = _only(_ask(own_makers(), "from_signature", subject), subject)
    return match.changed(match.recipe, *subject.size_assumptions(match.recipe))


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
    own = _guess(subject)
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
