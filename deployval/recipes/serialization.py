"""Recipes to and from YAML."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from deployval.core.errors import RecipeError, nearest_hint
from deployval.core.files import read_yaml
from deployval.core.plugins import modules_of
from deployval.recipes.part import Part
from deployval.recipes.recipe import Recipe

StructT = TypeVar("StructT", bound=msgspec.Struct)


def recipe_to_data(recipe: Recipe) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(recipe))


def recipe_to_yaml(recipe: Recipe) -> str:
    data = recipe_to_data(recipe)
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=None)


def read_recipe(path: Path) -> Recipe:
    return recipe_from_data(read_yaml(path, RecipeError), str(path))


def recipe_from_data(data: Any, source: str) -> Recipe:
    modules_of("deployval.recipes.heads")
    if isinstance(data, Mapping) and data.get("names") is not None:
        data = {**data, "names": names_by_id(data["names"], source)}
    return _build(Recipe, data, source)


def names_by_id(names: Any, source: str) -> tuple[str, ...]:
    """Class names from a list, or from a mapping by id, in which a gap is an unused slot."""
    if isinstance(names, (list, tuple)):
        return tuple("" if name is None else str(name) for name in names)
    if not isinstance(names, Mapping) or not all(str(key).isdecimal() for key in names):
        raise RecipeError(f"{source}: names must be a list, or a mapping from ids to names.")
    by_id = {int(key): str(name) for key, name in names.items()}
    if max(by_id, default=0) > 1_000_000:
        raise RecipeError(f"{source}: class id {max(by_id)} is past the limit of 1,000,000.")
    return tuple(by_id.get(index, "") for index in range(max(by_id, default=-1) + 1))


def _build(kind: type[StructT], data: Any, where: str) -> StructT:
    if not isinstance(data, Mapping):
        raise RecipeError(f"{where} must be a mapping of settings, but is {data!r}.")
    data = {str(key).lower().replace("-", "_"): value for key, value in data.items()}
    if issubclass(kind, Part):
        kind = _kind_named(kind, data.pop("kind", kind.__struct_config__.tag), where)
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for name in data.keys() - fields.keys():
        raise RecipeError(f"{where} has an unknown setting {name!r}.{nearest_hint(name, fields)}")
    for name, field in fields.items():
        if field.required and name not in data:
            raise RecipeError(f"{where} lacks the setting {name!r}.")
    return kind(**{k: _value(fields[k].type, v, f"{where}: {k}") for k, v in data.items()})


def _value(kind: Any, value: Any, where: str) -> Any:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return _build(kind, value, where)
    if where.endswith(": size") and isinstance(value, int):
        value = (value, value)
    # Choices such as "RGB" are read in any letter case; free text passes on the first try.
    for spelling in (value, value.lower() if isinstance(value, str) else value):
        try:
            return msgspec.convert(spelling, kind, strict=False)
        except msgspec.ValidationError as error:
            fault = error
    raise RecipeError(f"{where} cannot be {value!r}: {fault}.")


def _kind_named(base: Any, name: Any, where: str) -> Any:
    kinds = {str(kind.__struct_config__.tag): kind for kind in _family(base)}
    # A class that is only a base has no tag of its own, and msgspec gives it its name.
    kinds = {tag: kind for tag, kind in kinds.items() if tag != kind.__name__}
    kind = kinds.get(str(name).lower().replace("-", "_"))
    if kind is None:
        raise RecipeError(f"{where} needs a kind, one of: {', '.join(sorted(kinds))}.")
    return kind


def _family(base: Any) -> Iterator[Any]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)
