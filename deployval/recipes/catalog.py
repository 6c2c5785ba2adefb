"""The makers and named recipes there are: our own, and those of other installed packages."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from deployval.core.errors import RecipeError, nearest_hint
from deployval.core.plugins import modules_of
from deployval.recipes.recipe import Recipe

ENTRY_POINT_GROUP = "deployval.recipes"


def own_makers() -> tuple[Any, ...]:
    return modules_of("deployval.recipes.makers")


def added_makers() -> list[Any]:
    """An entry point is a Recipe, or a module like those in `makers`. Finding them takes time."""
    from importlib.metadata import entry_points

    makers = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found = entry.load()
        except Exception as error:  # another package's import can fail in any way
            raise RecipeError(
                f"The recipe {entry.name} ({entry.value}) cannot be loaded: {error}. "
                "Reinstall or remove the package that provides it."
            ) from error
        is_recipe = isinstance(found, Recipe)
        makers.append(SimpleNamespace(NAMED={entry.name: found}) if is_recipe else found)
    return makers


def named_recipes() -> dict[str, Recipe]:
    return _named([*added_makers(), *own_makers()])


def named_recipe(name: str) -> Recipe:
    key = _key(name)
    recipe = _named(own_makers()).get(key) or named_recipes().get(key)
    if recipe is None:
        known = named_recipes()
        raise RecipeError(
            f"The recipe {name!r} is neither a file nor a known name.{nearest_hint(key, known)} "
            f"The names are: {', '.join(sorted(known))}."
        )
    return recipe


def _named(makers: Any) -> dict[str, Recipe]:
    tables = (getattr(maker, "NAMED", {}) for maker in makers)
    return {_key(name): recipe for table in tables for name, recipe in table.items()}


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "_")
