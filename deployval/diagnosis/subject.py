"""A model's predictions in the scored classes, even where `val` would refuse to pair them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from deployval.core.arrays import Array
from deployval.core.errors import RecipeError
from deployval.core.predictions import Instances
from deployval.diagnosis.trials import Trials
from deployval.pipeline.classes import ClassMapping, Side, map_classes
from deployval.recipes.head import Outputs
from deployval.recipes.recipe import Recipe

_SPARE_IDS = 10_000  # ids past the known ones are not scored


@dataclass(frozen=True)
class Subject:
    trials: Trials
    recipe: Recipe  # as the model came
    classes: Side | None  # the dataset's or, without labels, the reference's
    labeled: frozenset[int]
    example: Outputs  # one image's outputs, for their shapes
    _tables: dict[bytes, Array] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.trials.model.name

    def predictions(self, recipe: Recipe, indices: Sequence[int]) -> list[Any]:
        """In the model's own classes."""
        return self.trials.each(lambda index: self.trials.prediction(recipe, index), indices)

    def scored(self, recipe: Recipe, index: int) -> Any:
        return self.relabeled(recipe, self.trials.prediction(recipe, index))

    def relabeled(self, recipe: Recipe, prediction: Any) -> Any:
        if self.classes is None:
            return prediction
        table = self.table(recipe)
        if isinstance(prediction, Instances):
            prediction = prediction.take(prediction.classes < len(table))
        return prediction.relabeled(table)

    def class_count(self, recipe: Recipe) -> int | None:
        return recipe.head.class_count(self.example)

    def table(self, recipe: Recipe) -> Array:
        """For each of the model's ids, the scored class, or -1."""
        key = msgspec.json.encode((recipe.names, recipe.head))
        if key not in self._tables:
            spare = np.full(_SPARE_IDS, -1, np.int32)
            self._tables[key] = np.append(self._pairing(recipe), spare).astype(np.int32)
        return self._tables[key]

    def table_of_val(self, recipe: Recipe) -> Array:
        """Raises RecipeError where `val` would."""
        assert self.classes is not None
        side = Side(self.name, recipe.names or (), self.class_count(recipe))
        return map_classes(side, self.classes, self.labeled, self.trials.model.options).model

    def nms_groups(self) -> Array | None:
        """As in `val`, ids that are scored as one class suppress each other."""
        table = self.table(self.recipe)
        return ClassMapping(table, table, (), None).groups

    def _pairing(self, recipe: Recipe) -> Array:
        assert self.classes is not None
        options, names = self.trials.model.options, recipe.names or ()
        if recipe.names != self.recipe.names:  # renamed by a probe, in the scored classes' words
            places = {name: place for place, name in enumerate(self.classes.names) if name}
            return np.array([places.get(name, -1) for name in names])
        with suppress(RecipeError):
            return self.table_of_val(recipe)
        with suppress(RecipeError):
            table = map_classes(Side(self.name, names), self.classes, (), options).model
            if (table >= 0).any():
                return table
        return np.arange(len(self.classes.names))
