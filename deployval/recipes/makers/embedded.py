"""A model that carries its own recipe, which outranks all other metadata."""

from __future__ import annotations

from deployval.recipes.serialization import recipe_from_yaml
from deployval.recipes.subject import Match, Subject

RECIPE_KEY = "deployval_recipe"


def from_metadata(model: Subject) -> list[Match]:
    text = model.info.metadata.get(RECIPE_KEY)
    if text is None:
        return []
    recipe = recipe_from_yaml(text, f"The model's metadata {RECIPE_KEY!r}")
    return [Match(recipe, "the model carries it in its metadata")]
