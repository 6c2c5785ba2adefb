"""A model that carries its own recipe."""

from __future__ import annotations

from deployval.core.errors import RecipeError
from deployval.core.files import parse_yaml
from deployval.recipes.serialization import recipe_from_data
from deployval.recipes.subject import Match, Subject

RECIPE_KEY = "deployval_recipe"


def from_metadata(model: Subject) -> list[Match]:
    text = model.info.metadata.get(RECIPE_KEY)
    if text is None:
        return []
    source = f"The model's metadata {RECIPE_KEY!r}"
    recipe = recipe_from_data(parse_yaml(text, source, RecipeError), source)
    return [Match(recipe, "the model carries it in its metadata")]
