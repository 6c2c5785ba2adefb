"""A model as those who recognize it see it."""

from __future__ import annotations

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from deployval.core.errors import RecipeError
from deployval.recipes.recipe import Recipe
from deployval.recipes.serialization import names_by_id
from deployval_engines.protocol import Engine, EngineInfo


@dataclass(frozen=True)
class Match:
    recipe: Recipe
    reason: str  # completes "chosen because ..."
    assumptions: tuple[str, ...] = ()  # what could not be read from the model; shown and stored


class Subject:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def info(self) -> EngineInfo:
        return self._engine.info

    def literal(self, key: str, default: Any = None) -> Any:
        """A metadata value that is written as a Python literal or as JSON."""
        text = self.info.metadata.get(key)
        if text is None:
            return default
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, TypeError):
                return parse(text)
        raise RecipeError(f"The model's metadata {key!r} cannot be read: {text[:80]!r}.")

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.literal("names")
        return names_by_id(names, "The model's metadata") if names else None
