"""Recipes to and from YAML."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
import numpy as np

from deployval.core.errors import RecipeError, nearest_hint
from deployval.core.files import read_text
from deployval.core.plugins import modules_of
from deployval.core.yaml_files import MAX_YAML_BYTES, parse_yaml, to_yaml
from deployval.recipes.catalog import named_recipe
from deployval.recipes.functions import Function
from deployval.recipes.part import Part
from deployval.recipes.recipe import Recipe

StructT = TypeVar("StructT", bound=msgspec.Struct)

_OTHER_WORDS = {
    "yes": True,
    "on": True,
    "no": False,
    "off": False,
    "none": None,
    "grey": "gray",
    "centre": "center",
    "centres": "centers",
    "topleft": "top-left",
    "xyxy": "corners",
    "cxcywh": "centers",
}


def recipe_to_data(recipe: Recipe) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(recipe, enc_hook=_label))


def _label(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, Function):
        raise RecipeError(f"A recipe cannot hold {value!r}, since a run could not store it.")
    return value.label


def recipe_to_yaml(recipe: Recipe) -> str:
    return to_yaml(recipe_to_data(recipe), compact=True)


def read_recipe(path: str) -> Recipe:
    return recipe_from_yaml(read_text(path, RecipeError, MAX_YAML_BYTES), path)


def recipe_from_yaml(text: str, source: str) -> Recipe:
    data = _settings(parse_yaml(text, source, RecipeError), source)
    if data.get("names"):  # a class may be called 007 or true
        spelled = parse_yaml(text, source, RecipeError, scalars_as_text=True)
        data["names"] = _settings(spelled, source)["names"]
    return recipe_from_data(data, source)


def recipe_from_data(data: Any, source: str) -> Recipe:
    """Under `base`, the data may name a recipe whose settings it changes."""
    modules_of("deployval.recipes.heads")
    data = _settings(data, source)
    name = data.pop("base", None)
    base = {} if name is None else recipe_to_data(named_recipe(str(name)))
    if data.get("names") is not None:
        data["names"] = names_by_id(data["names"], source)
    if isinstance(data.get("task"), str):
        data["task"] = data["task"].strip().lower()
    recipe = _build(Recipe, data, source, base)
    pixels = recipe.pixels
    if pixels.divisor > 1 and min(pixels.mean) > 255 / pixels.divisor:
        raise RecipeError(
            f"{source}: pixels are divided by {pixels.divisor:g} before the mean "
            f"{list(pixels.mean)} is taken off. For a mean in 0-255, set pixels.divisor to 1."
        )
    return recipe


def names_by_id(names: Any, source: str) -> tuple[str, ...]:
    """Class names from a list, or from a mapping by id, in which a gap is an unused slot."""
    if isinstance(names, Mapping) and all(str(key).isdecimal() for key in names):
        by_id = {int(key): name for key, name in names.items()}
        if max(by_id, default=0) > 1_000_000:
            raise RecipeError(f"{source}: class id {max(by_id)} is past the limit of 1,000,000.")
        names = [by_id.get(index) for index in range(max(by_id, default=-1) + 1)]
    if not isinstance(names, (list, tuple)) or any(isinstance(n, (list, dict)) for n in names):
        raise RecipeError(
            f"{source}: names must be a list of names, or a mapping from ids to names, but are "
            f"{names!r:.80}."
        )
    return tuple("" if name is None else str(name) for name in names)


def _plain(word: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(word).strip().lower())


def _settings(data: Any, where: str) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        found = "empty" if data is None else f"{data!r:.80}"
        raise RecipeError(f"{where} must be a mapping of settings, but is {found}.")
    settings: dict[str, Any] = {}
    for key, value in data.items():
        if _plain(key) in settings:
            raise RecipeError(f"{where} has the setting {_plain(key)!r} twice. Keep one.")
        settings[_plain(key)] = value
    return settings


def _build(kind: type[StructT], data: Any, where: str, base: dict[str, Any]) -> StructT:
    """`base` holds the settings that stand where `data` gives none."""
    is_part = issubclass(kind, Part)
    data = _settings({"kind": data} if is_part and isinstance(data, str) else data, where)
    if is_part:
        tag = data.pop("kind", None) or base.get("kind", kind.__struct_config__.tag)
        kind = _kind_named(kind, tag, where)
        base = base if base.get("kind") == kind.__struct_config__.tag else {}
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for name in sorted(data.keys() - fields.keys()):
        raise RecipeError(
            f"{where} has an unknown setting {name!r}.{nearest_hint(name, fields)} "
            f"Its settings are: {', '.join(fields)}."
        )
    values = {}
    for name, field in fields.items():
        # A setting that is left empty stays as it was, unless "none" is one of its values.
        is_given = data.get(name) is not None or (name in data and NoneType in get_args(field.type))
        if not is_given and name not in base:
            if field.required:
                raise RecipeError(f"{where} lacks the setting {name!r}.")
            continue
        value, here = (data if is_given else base)[name], f"{where}: {name}"
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            usual = {} if field.required else msgspec.to_builtins(field.default)
            values[name] = _build(field.type, value, here, base.get(name, usual))
        else:
            values[name] = _value(field.type, value, here)
    return kind(**values)


def _value(kind: Any, value: Any, where: str) -> Any:
    faults = []
    for spelling in _spellings(value):
        try:
            converted = msgspec.convert(spelling, kind, strict=False)
        except msgspec.ValidationError as error:
            faults.append(error)
            continue
        numbers = converted if isinstance(converted, tuple) else (converted,)
        if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
            raise RecipeError(f"{where} cannot be {value!r:.80}: expected finite numbers.")
        return converted
    choices = f" Use one of: {', '.join(get_args(kind))}." if get_origin(kind) is Literal else ""
    if kind in (str, str | None) and isinstance(value, (int, float)):
        choices = " Put it in quotes."
    raise RecipeError(f"{where} cannot be {value!r:.80}: {faults[0]}.{choices}")


def _spellings(value: Any) -> Iterator[Any]:
    """The value as it is, which suits free text, and then as it may have been meant."""
    yield value
    if isinstance(value, Mapping):
        yield {key: _plain(item) for key, item in value.items()}
    if isinstance(value, str):
        yield from (_plain(value), _plain(value).replace("_", "-"))
        yield _OTHER_WORDS.get(_plain(value), value)
        with suppress(ValueError):
            value = [float(part) for part in re.split(r"[\s,;x×()\[\]]+", value.lower()) if part]
            yield value
    parts = value if isinstance(value, list) else [value]
    if len(parts) == 1:  # one number for both sides, or for every channel
        yield from (parts, parts * 2, parts * 3)


def _kind_named(base: Any, name: Any, where: str) -> Any:
    kinds = {str(kind.__struct_config__.tag): kind for kind in _family(base)}
    # A class that is only a base has no tag of its own, and msgspec gives it its name.
    kinds = {tag: kind for tag, kind in kinds.items() if tag != kind.__name__}
    kind = kinds.get(_plain(name))
    if kind is None:
        hint = nearest_hint(_plain(name), kinds)
        found = "" if name == base.__name__ else f" It has {name!r:.80}.{hint}"
        raise RecipeError(f"{where} needs a kind, one of: {', '.join(sorted(kinds))}.{found}")
    return kind


def _family(base: Any) -> Iterator[Any]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)
